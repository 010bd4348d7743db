// Control groups of the unified hierarchy, by path and by the kernel's id.
#pragma once

#include <cstdint>
#include <string>

namespace verbstat {

// The path may be a folder's, or relative to the hierarchy's root as in /proc/PID/cgroup.
uint64_t cgroup_id(const std::string& path);

// From the hierarchy's root. Empty if the group is gone.
std::string cgroup_path(uint64_t id);

}  // namespace verbstat
