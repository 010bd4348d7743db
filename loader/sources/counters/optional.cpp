#include "loader/sources/counters/optional.h"

#include <fmt/format.h>

#include <algorithm>

namespace verbstat::counters {
namespace {

void check_supported(const Names& wanted, const Names& supported, const std::string& holder) {
    for (const std::string& name : wanted) {
        if (supported.contains(name)) continue;
        throw UsageError(fmt::format("{} has no optional counter '{}'", holder, name),
                         supported.empty() ? "it supports none"
                                           : fmt::format("it supports {}", fmt::join(supported, ", ")));
    }
}

Names after_switching(Switching switching, Names enabled, const Names& named) {
    if (switching == Switching::set) return named;
    if (switching == Switching::enable) enabled.insert(named.begin(), named.end());
    if (switching == Switching::disable)
        std::erase_if(enabled, [&](const std::string& name) { return named.contains(name); });
    return enabled;
}

// Returns what to say about the state that is left.
std::string roll_back(CounterNetlink& netlink, const std::vector<std::pair<Port, Switches>>& earlier) {
    std::vector<std::string> stuck;
    for (const auto& [port, switches] : earlier) {
        if (netlink.switches(port).enabled != switches.enabled &&
            netlink.enable_only(port, switches, switches.enabled) != 0)
            stuck.push_back(port.name());
    }
    return stuck.empty() ? "nothing has changed, and the device may have room for fewer at once"
                         : fmt::format("{} could not be put back, so see `verbstat counters enabled`",
                                       fmt::join(stuck, ", "));
}

}  // namespace

PortList list_optional(const CounterNetlink& netlink, const std::vector<Port>& ports, bool only_enabled) {
    PortList list;
    for (const Port& port : ports) {
        const Switches switches = netlink.switches(port);
        if (!switches.indexes.empty())
            list.by_port[{port.device, port.number}] = only_enabled ? switches.enabled : switches.supported();
    }
    return list;
}

std::vector<Order> place_orders(const CounterNetlink& netlink, const Devices& devices,
                                const DeviceChoice& choice, const PortList& list) {
    const std::vector<Port> ports = chosen_ports(devices, choice);
    PortList supported = list_optional(netlink, ports, false);
    bool any_chosen = list.by_port.empty();
    for (const auto& [port, names] : list.by_port) {
        if ((!choice.name.empty() && choice.name != port.first) || !choice.has_port(port.second)) continue;
        const std::string name = fmt::format("{}/{}", port.first, port.second);
        DeviceChoice::parse(name, devices.sysfs());
        check_supported(names, supported.by_port[port], name);
        any_chosen = true;
    }
    if (!any_chosen) throw UsageError("-d leaves out every port in the list", "leave out -d, or change it");

    const Names everywhere = list.everywhere.value_or(Names{});
    Names anywhere;
    std::vector<Order> orders;
    for (const Port& port : ports) {
        const Names& own = supported.by_port[{port.device, port.number}];
        anywhere.insert(own.begin(), own.end());
        const auto listed = list.by_port.find({port.device, port.number});
        if (own.empty() || (listed == list.by_port.end() && !list.everywhere)) continue;
        Order order{port, listed != list.by_port.end() ? listed->second : Names{}};
        std::ranges::set_intersection(everywhere, own, std::inserter(order.names, order.names.end()));
        orders.push_back(std::move(order));
    }
    check_supported(everywhere, anywhere,
                    choice.name.empty() ? "this machine"
                    : choice.port       ? fmt::format("{}/{}", choice.name, *choice.port)
                                        : choice.name);
    return orders;
}

void carry_out(CounterNetlink& netlink, Switching switching, const std::vector<Order>& orders) {
    std::vector<std::pair<Port, Switches>> earlier;
    for (const auto& [port, names] : orders) {
        const Switches switches = netlink.switches(port);
        const Names wanted = after_switching(switching, switches.enabled, names);
        if (wanted == switches.enabled) continue;
        earlier.emplace_back(port, switches);
        if (const int error = netlink.enable_only(port, switches, wanted); error != 0)
            throw refusal("switch the optional counters of " + port.name(), error,
                          roll_back(netlink, earlier));
    }
}

}  // namespace verbstat::counters
