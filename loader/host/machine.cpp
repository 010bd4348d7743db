#include "loader/host/machine.h"

#include <sys/stat.h>
#include <sys/utsname.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <string_view>

#include "loader/host/launcher.h"

namespace verbstat {
std::vector<std::string> names_in(const std::filesystem::path& folder) {
    std::vector<std::string> names;
    std::error_code absent;
    for (const auto& entry : std::filesystem::directory_iterator(folder, absent))
        names.push_back(entry.path().filename());
    std::sort(names.begin(), names.end());
    return names;
}

std::string host_name() {
    utsname names{};
    uname(&names);
    return names.nodename;
}

std::string kernel_release() {
    utsname names{};
    uname(&names);
    return names.release;
}

std::optional<int> job_rank() {
    const auto member = job_member();
    return member ? std::optional(member->rank) : std::nullopt;
}

std::filesystem::path sysfs_root() {
    const char* root = secure_getenv("SYSFS_PATH");
    return root != nullptr && *root != '\0' ? root : "/sys";
}

std::vector<std::string> list_devices(const std::filesystem::path& sysfs) {
    return names_in(sysfs / "class/infiniband");
}

std::vector<std::string> list_ports(const std::filesystem::path& sysfs, const std::string& device) {
    return names_in(sysfs / "class/infiniband" / device / "ports");
}

std::string port_fact(const std::filesystem::path& sysfs, const std::string& device, const std::string& port,
                      const char* name) {
    std::ifstream file(sysfs / "class/infiniband" / device / "ports" / port / name);
    std::string line;
    std::getline(file, line);
    return line;
}

bool has_infiniband_port(const std::filesystem::path& sysfs, const std::string& device) {
    const auto ports = list_ports(sysfs, device);
    return std::any_of(ports.begin(), ports.end(), [&](const std::string& port) {
        return port_fact(sysfs, device, port, "link_layer") == "InfiniBand";
    });
}

std::optional<uint64_t> module_identity(const std::string& name) {
    const std::string folder = "/sys/module/" + name;
    struct stat status {};
    if (stat(folder.c_str(), &status) != 0) return std::nullopt;
    // One that is built in has no state.
    std::string state = "live";
    std::ifstream(folder + "/initstate") >> state;
    return state == "live" ? std::optional(status.st_ino) : std::nullopt;
}

}  // namespace verbstat
