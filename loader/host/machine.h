// Small facts about this machine and this process.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace verbstat {

// Sorted; none if the folder cannot be read.
std::vector<std::string> names_in(const std::filesystem::path& folder);

std::string host_name();
std::string kernel_release();

// This process's rank, as MPI or Slurm gives it in the environment.
std::optional<int> job_rank();

// /sys, unless SYSFS_PATH names another, as it does for libibverbs.
std::filesystem::path sysfs_root();

// The names of the RDMA devices and of one's ports, sorted.
std::vector<std::string> list_devices(const std::filesystem::path& sysfs);
std::vector<std::string> list_ports(const std::filesystem::path& sysfs, const std::string& device);

// The first line of one of a port's files, or nothing.
std::string port_fact(const std::filesystem::path& sysfs, const std::string& device, const std::string& port,
                      const char* name);
bool has_infiniband_port(const std::filesystem::path& sysfs, const std::string& device);

// Differs each time that the module is loaded. Nothing while it is absent, starting or stopping.
std::optional<uint64_t> module_identity(const std::string& name);
inline bool module_loaded(const std::string& name) { return module_identity(name).has_value(); }

}  // namespace verbstat
