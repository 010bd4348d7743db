#include "loader/host/memory.h"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>

namespace verbstat {
namespace {

// A group is also held to the limits of those above it.
uint64_t cgroup_memory_limit(const std::filesystem::path& root, std::filesystem::path group,
                             const char* file) {
    uint64_t least = UINT64_MAX;
    for (;; group = group.parent_path()) {
        if (uint64_t limit = 0; std::ifstream(root / group / file) >> limit) least = std::min(least, limit);
        if (group.empty()) return least;
    }
}

}  // namespace

uint64_t memory_limit() {
    uint64_t least = static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE);
    for (const auto resource : {RLIMIT_AS, RLIMIT_DATA}) {
        if (rlimit limit{}; getrlimit(resource, &limit) == 0)
            least = std::min<uint64_t>(least, limit.rlim_cur);
    }
    std::ifstream groups("/proc/self/cgroup");
    for (std::string line; std::getline(groups, line);) {
        const auto group = std::filesystem::path(line.substr(line.find('/') + 1)).relative_path();
        if (line.starts_with("0::/"))
            least = std::min(least, cgroup_memory_limit("/sys/fs/cgroup", group, "memory.max"));
        if (line.find(":memory:/") != std::string::npos)
            least =
                std::min(least, cgroup_memory_limit("/sys/fs/cgroup/memory", group, "memory.limit_in_bytes"));
    }
    return least;
}

}  // namespace verbstat
