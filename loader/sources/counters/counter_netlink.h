// The netlink requests that read and change a port's counters.
#pragma once

#include <map>
#include <set>

#include "loader/model/error.h"
#include "loader/sources/netlink/devices.h"
#include "loader/sources/netlink/socket.h"

namespace verbstat::counters {

using Names = std::set<std::string>;
using Values = std::vector<std::pair<std::string, uint64_t>>;

struct Port {
    uint32_t index = 0;  // its device's, which a rename leaves alone
    uint32_t number = 0;
    std::string device;

    [[nodiscard]] std::string name() const { return device + "/" + std::to_string(number); }
};

std::vector<uint32_t> port_numbers(const Devices& devices, const Device& device, const DeviceChoice& choice);
// Those that netlink knows.
std::vector<Port> chosen_ports(const Devices& devices, const DeviceChoice& choice);

struct Switches {
    std::map<std::string, uint32_t> indexes;  // of the optional counters
    Names enabled;

    [[nodiscard]] Names supported() const;
};

struct BoundSet {
    uint32_t id = 0;
    bool is_automatic = false;
    std::optional<uint8_t> qp_type;  // if that is what its QPs share
    std::vector<uint32_t> qps;
    Values values;
};

struct QpOwner {
    std::optional<uint32_t> port;  // none before INIT
    uint32_t pid = 0;
    std::string consumer;
};

// A refused question has an empty answer. A change returns 0 or the errno.
class CounterNetlink {
public:
    explicit CounterNetlink(netlink::Transport& transport) : transport_(transport) {}

    [[nodiscard]] std::optional<Values> values(const Port& port) const;
    [[nodiscard]] Switches switches(const Port& port) const;
    [[nodiscard]] std::vector<BoundSet> sets(const Port& port) const;
    // The ports whose sets could not all be listed at some time, by device index and number.
    [[nodiscard]] const auto& cut_ports() const { return cut_ports_; }
    // RDMA_COUNTER_MASK_* bits, or 0 if the port does not bind automatically.
    [[nodiscard]] uint32_t automatic_mask(const Port& port) const;
    // All those of its device, by number.
    [[nodiscard]] std::multimap<uint32_t, QpOwner> qps(const Port& port) const;

    // Switches off all the others, and may fail half-way.
    int enable_only(const Port& port, const Switches& switches, const Names& names);
    int bind_automatically(const Port& port, uint32_t mask);
    // Without a set, makes one and gives its id.
    int bind(const Port& port, uint32_t qp, std::optional<uint32_t>& set);
    int unbind(const Port& port, uint32_t qp, uint32_t set);

private:
    netlink::Transport& transport_;
    mutable std::set<std::pair<uint32_t, uint32_t>> cut_ports_;
};

// Names the capability if that is what is missing, and otherwise gives the remedy.
Error refusal(const std::string& operation, int error, const std::string& remedy = "");

}  // namespace verbstat::counters
