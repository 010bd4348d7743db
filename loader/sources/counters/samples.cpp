#include "loader/sources/counters/samples.h"

#include <fcntl.h>

#include <array>
#include <charconv>

#include "loader/host/fd.h"
#include "loader/host/machine.h"
#include "loader/sources/counters/naming.h"

namespace verbstat::counters {
namespace {

Sample sample_of(Place place, uint64_t value) {
    // That is what a read from a device that has fallen off its bus gives.
    return {std::move(place), value, value == UINT64_MAX ? "it reads as all ones" : ""};
}

Sample read_counter_file(const std::filesystem::path& path, Place place) {
    std::array<char, 64> buffer{};
    const Fd file(open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
    const ssize_t size = file ? read(file.get(), buffer.data(), buffer.size()) : -1;
    if (size < 0) return {std::move(place), 0, describe_errno("read it", errno)};
    std::string_view text(buffer.data(), size);
    text = text.substr(0, text.find_last_not_of(" \t\r\n") + 1);
    if (text.empty()) return {std::move(place), 0, "its file is empty"};
    uint64_t value = 0;
    const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
    if (error != std::errc() || end != text.end())
        return {std::move(place), 0, "it reads '" + std::string(text) + "'"};
    return sample_of(std::move(place), value);
}

void add_folder(std::vector<Sample>& samples, const std::filesystem::path& folder, Place place,
                const Wanted& wanted) {
    for (std::string& name : names_in(folder)) {
        place.name = std::move(name);
        if (!is_setting(place.name) && wanted(place))
            samples.push_back(read_counter_file(folder / place.name, place));
    }
}

void add_values(std::vector<Sample>& samples, const Values& values, Place place, const Wanted& wanted) {
    for (const auto& [name, value] : values) {
        place.name = name;
        if (wanted(place)) samples.push_back(sample_of(place, value));
    }
}

// False if netlink gives no values, and sysfs has to.
bool add_from_netlink(std::vector<Sample>& samples, const CounterNetlink& netlink, const Port& port,
                      const Wanted& wanted) {
    const auto values = netlink.values(port);
    if (!values) {
        // sysfs has no files for these.
        for (const std::string& name : netlink.switches(port).enabled) {
            const Place place{port.number, Place::driver, 0, name};
            if (wanted(place)) samples.push_back({place, 0, "netlink refuses to read it"});
        }
        return false;
    }
    add_values(samples, *values, {port.number}, wanted);
    for (const BoundSet& set : netlink.sets(port))
        add_values(samples, set.values, {port.number, Place::bound_set, set.id}, wanted);
    return true;
}

}  // namespace

std::vector<Sample> read_samples(const Devices& devices, const Device& device, const DeviceChoice& choice,
                                 const CounterNetlink* netlink, const Wanted& wanted) {
    std::vector<Sample> samples;
    const std::filesystem::path folder = devices.folder_of(device);
    if (!choice.port) add_folder(samples, folder / "hw_counters", {}, wanted);
    for (const uint32_t port : port_numbers(devices, device, choice)) {
        if (netlink == nullptr || !device.index ||
            !add_from_netlink(samples, *netlink, {*device.index, port}, wanted))
            add_folder(samples, folder / "ports" / std::to_string(port) / "hw_counters", {port}, wanted);
        for (Sample& sample : read_pma_samples(folder, port, wanted)) samples.push_back(std::move(sample));
    }
    return samples;
}

std::vector<Sample> read_pma_samples(const std::filesystem::path& device_folder, uint32_t port,
                                     const Wanted& wanted) {
    std::vector<Sample> samples;
    add_folder(samples, device_folder / "ports" / std::to_string(port) / "counters", {port, Place::pma},
               wanted);
    return samples;
}

}  // namespace verbstat::counters
