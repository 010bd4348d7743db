// Binding QPs to counter sets of their own.
#pragma once

#include "loader/sources/counters/counter_netlink.h"

namespace verbstat::counters {

// From the words "type" and "pid". Throws a UsageError for any other.
uint32_t automatic_mask_of(const Names& words);

// On each of the ports that can, or on none. A mask of 0 stops it, and leaves the sets that exist.
void bind_automatically(CounterNetlink& netlink, const std::vector<Port>& ports, uint32_t mask);

// All of them to one set, or none. Without a set, it makes one. Returns the set's id.
uint32_t bind_qps(CounterNetlink& netlink, const std::vector<Port>& ports, const std::set<uint32_t>& qps,
                  std::optional<uint32_t> set);

// Those QPs, or else all those of the set.
void unbind_qps(CounterNetlink& netlink, const std::vector<Port>& ports, const std::set<uint32_t>& qps,
                std::optional<uint32_t> set);

// Adds each set as a resource, and a note for each port that binds automatically.
void describe_bindings(const CounterNetlink& netlink, const std::vector<Port>& ports, Report& report);

}  // namespace verbstat::counters
