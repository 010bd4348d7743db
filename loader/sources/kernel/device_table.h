// The devices that the kernel's counts refer to, by their index.
#pragma once

#include <span>

#include "loader/sources/kernel/inspector.h"
#include "loader/sources/netlink/devices.h"

namespace verbstat {

class DeviceTable {
public:
    DeviceTable(const Devices& machine, Inspector& inspector) : machine_(machine), inspector_(inspector) {}

    // Catches up with the machine's list.
    void update();
    // Adds those that the probes have seen and the machine's list has not: one in another network namespace,
    // or one that came and went between two looks.
    void add_sightings(std::span<const vs_device_facts> sightings);
    // The index of the device that a process knows by this name. One that the kernel lacks gets a spare one.
    uint32_t index_of(const std::string& name);

    // Each is named by its label.
    [[nodiscard]] const KernelDevices& all() const { return all_; }
    [[nodiscard]] KernelDevices present() const;
    [[nodiscard]] std::string label_of(uint32_t index) const;

private:
    const Devices& machine_;
    Inspector& inspector_;
    KernelDevices all_;
    std::map<uint64_t, uint32_t> indexes_;  // by identity
};

}  // namespace verbstat
