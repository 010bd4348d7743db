// One reading of a device's counters, from netlink and sysfs.
#pragma once

#include "loader/sources/counters/counter_netlink.h"

namespace verbstat::counters {

struct Place {
    enum Keeper { driver, pma, bound_set };

    std::optional<uint32_t> port;  // none for the device's own
    Keeper keeper = driver;
    uint32_t set = 0;
    std::string name;

    auto operator<=>(const Place&) const = default;
};

struct Sample {
    Place place;
    uint64_t value = 0;
    std::string problem;  // why it has no value
};

// Whether a counter is worth a read, which may be a command to the firmware.
using Wanted = std::function<bool(const Place&)>;

// `netlink` may be null.
std::vector<Sample> read_samples(const Devices& devices, const Device& device, const DeviceChoice& choice,
                                 const CounterNetlink* netlink, const Wanted& wanted);

// Those of one port's counters/ alone.
std::vector<Sample> read_pma_samples(const std::filesystem::path& device_folder, uint32_t port,
                                     const Wanted& wanted);

}  // namespace verbstat::counters
