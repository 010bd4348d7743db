// The text that `enabled` and `supported` print, and that `set`, `enable` and `disable` read.
#pragma once

#include <string_view>

#include "loader/sources/counters/counter_netlink.h"

namespace verbstat::counters {

struct PortList {
    std::optional<Names> everywhere;  // those that follow no port
    std::map<std::pair<std::string, uint32_t>, Names> by_port;

    bool operator==(const PortList&) const = default;
};

// A line "HEADING DEV/PORT NAME,..." for each port. Its words survive a shell's splitting and globbing.
std::string format_port_list(const std::string& heading, const PortList& list);

// Lines mean no more than spaces or commas do. Throws a UsageError.
PortList parse_port_list(std::string_view text);

}  // namespace verbstat::counters
