#include "loader/session/observer.h"

#include <fmt/format.h>

#include <algorithm>

#include "loader/host/machine.h"
#include "loader/host/program.h"
#include "loader/sources/cells/names.h"
#include "loader/sources/cells/tabulate.h"

namespace verbstat {
namespace {

// Returns the device's name alone. Verbs act on a device, so a port narrows nothing here.
std::string checked_device(const std::string& asked) {
    if (asked.empty()) return asked;
    const size_t slash = asked.find('/');
    std::string name = asked.substr(0, slash);
    const auto devices = list_devices(sysfs_root());
    if (std::find(devices.begin(), devices.end(), name) == devices.end()) {
        throw UsageError("there is no RDMA device '" + name + "'",
                         devices.empty() ? "this machine has none"
                                         : fmt::format("this machine has {}", fmt::join(devices, ", ")));
    }
    if (slash == std::string::npos) return name;
    const std::string port = asked.substr(slash + 1);
    const auto ports = list_ports(sysfs_root(), name);
    if (std::find(ports.begin(), ports.end(), port) == ports.end())
        throw UsageError(name + " has no port '" + port + "'",
                         fmt::format("it has {}", fmt::join(ports, ", ")));
    return name;
}

}  // namespace

Observer::Observer(SessionOptions options) : options_(std::move(options)) {
    options_.device = checked_device(options_.device);
    if (options_.command.empty()) options_.machine_wide = true;
    if (options_.data_path == DataPath::off) {
        preload_state_ = {"preload", SourceState::off, "--data-path is off"};
    } else if (options_.command.empty()) {
        preload_state_ = {"preload", SourceState::off, "no command was launched"};
    } else {
        preload_.emplace();
    }
    start_kernel();
}

void Observer::start_kernel() {
    try {
        kernel_.emplace(KernelOptions{options_.machine_wide, !options_.command.empty(), options_.device,
                                      options_.grouping, options_.mechanism, options_.limits});
    } catch (const Error& error) {
        // A launched command's own verbs can still be counted exactly.
        if (options_.machine_wide || !preload_ || options_.mechanism != Mechanism::automatic) throw;
        kernel_state_ = {"kernel", SourceState::unavailable, error.what()};
    }
}

void Observer::prepare(Launch& launch) {
    if (!preload_) return;
    launch.library = find_preload_library();
    launch.variables =
        preload_variables(present_environment(), launch.library, preload_->listener().addresses());
    if (const auto program = find_program(launch.command[0])) {
        preload_obstacle_ = preload_obstacle(*program, launch.account ? launch.account->uid : getuid(),
                                             launch.account ? launch.account->gid : getgid());
    }
}

std::vector<int> Observer::descriptors() const {
    if (!preload_) return {};
    return {preload_->listener().fd()};
}

void Observer::attend() {
    if (preload_) preload_->collect();
}

void Observer::stop() {
    if (kernel_) kernel_->stop();
}

Snapshot Observer::snapshot() {
    // In this order, the kernel has seen every object that the library has, and the library has announced
    // every process that the kernel has seen.
    Reading preload = preload_ ? preload_->read() : Reading{};
    const Reading kernel = kernel_ ? kernel_->read() : Reading{};
    Owned owned = assign_owners(std::move(preload.sheets), kernel.sheets,
                                preload_ ? preload_->processes() : PreloadedProcesses{});
    if (!options_.device.empty())
        std::erase_if(owned.sheets, [&](const auto& sheet) { return sheet.first.device != options_.device; });

    Snapshot snapshot;
    Health& health = snapshot.health;
    tabulate(owned.sheets, options_.grouping, snapshot);
    health.sources = {kernel_state_, preload_state_};
    for (uint32_t cause = 0; cause < vs_loss_count; ++cause)
        health.lose(names::loss(cause), preload.lost[cause] + kernel.lost[cause]);
    if (kernel_) kernel_->describe(health);
    declare_unobserved(owned, health);
    std::sort(health.unobserved.begin(), health.unobserved.end());
    health.unobserved.erase(std::unique(health.unobserved.begin(), health.unobserved.end()),
                            health.unobserved.end());
    return snapshot;
}

void Observer::declare_unobserved(const Owned& owned, Health& health) const {
    if (!kernel_) {
        for (const char* series : {"created", "destroyed", "reaped", "live"})
            health.unobserved.push_back(
                {series, {{"object", "cm_id"}}, "only the kernel source sees connection ids"});
    }
    if (!preload_ || options_.machine_wide) {
        declare_data_path_unobserved(
            health, {{"origin", "user"}},
            std::string("posts and polls bypass the kernel, and are counted only in ") +
                (preload_ ? "the launched command" : "a command launched with the preload library"));
        health.notes.emplace_back(
            "without the preload library, a process's control calls are the commands that reach the kernel");
    }
    if (!preload_) return;
    if (preload_obstacle_)
        declare_data_path_unobserved(health, {{"origin", "user"}},
                                     "preloading cannot reach it: " + *preload_obstacle_);
    for (const auto& [pid, comm] : owned.unreached) {
        declare_data_path_unobserved(health, {{"pid", std::to_string(pid)}},
                                     comm +
                                         " opened a device without the preload library: it is static or "
                                         "privileged, or lost LD_PRELOAD");
    }
    health.lose(names::loss(vs_loss_unreached_processes),
                std::max<size_t>(owned.unreached.size(), preload_obstacle_ ? 1 : 0));
}

}  // namespace verbstat
