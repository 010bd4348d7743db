// Control groups of the unified hierarchy, by path and by the kernel's id.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace verbstat {

// The path may be a folder's, or relative to the hierarchy's root as in /proc/PID/cgroup.
uint64_t cgroup_id(const std::string& path);

// From the hierarchy's root. Empty if the group is gone.
std::string cgroup_path(uint64_t id);

// The Slurm job or the UID of the Kubernetes pod that a group is part of.
std::optional<std::string> slurm_job_of(const std::string& path);
std::optional<std::string> pod_of(const std::string& path);

}  // namespace verbstat
