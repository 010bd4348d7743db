// Another process, through /proc. It stays the same process even if its number is reused.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "loader/host/fd.h"

namespace verbstat {

struct Region {
    uint64_t start = 0;
    uint64_t end = 0;
    uint64_t offset = 0;
    bool writable = false;
    bool executable = false;
    std::string device;
    uint64_t inode = 0;  // 0 for memory that is no file's
    std::string path;

    [[nodiscard]] std::string file_name() const { return path.substr(path.rfind('/') + 1); }
};

// Parses /proc/PID/maps.
std::vector<Region> parse_regions(const std::string& text);

// Every question has an empty answer once the process is gone.
class Process {
public:
    // `id` may also be a thread's.
    static std::optional<Process> find(uint32_t id);

    [[nodiscard]] uint32_t pid() const { return pid_; }
    [[nodiscard]] int folder() const { return folder_.get(); }
    [[nodiscard]] bool is_running() const;
    // By a signal or a debugger.
    [[nodiscard]] bool is_stopped() const { return status("State").find_first_of("Tt") == 0; }
    // While others run on.
    [[nodiscard]] bool first_thread_has_ended() const {
        return status("State").starts_with('Z') && status("Threads") != "1";
    }
    [[nodiscard]] std::string comm() const;
    [[nodiscard]] std::string cgroup() const;
    [[nodiscard]] uid_t user() const { return std::strtoul(status("Uid").c_str(), nullptr, 10); }
    // As it was when the program started.
    [[nodiscard]] std::string variable(const std::string& name) const;
    [[nodiscard]] bool has_seccomp_filter() const { return status("Seccomp") == "2"; }
    [[nodiscard]] std::vector<Region> regions() const { return parse_regions(text("maps")); }

    // The regular file behind a region, even if it is deleted or in another mount namespace.
    [[nodiscard]] Fd open_mapped(const Region& region, int flags) const;
    // A regular file by the name that the process would use.
    [[nodiscard]] Fd open_path(const std::string& path) const;
    [[nodiscard]] Fd open_memory() const;

private:
    [[nodiscard]] std::string text(const char* name) const;
    [[nodiscard]] std::string status(const std::string& field) const;

    Fd folder_;
    Fd handle_;  // none for a thread
    uint32_t pid_ = 0;
};

// Opens a regular file and nothing else: merely opening a device or a pipe can block or have effects.
Fd open_regular(int folder, const std::string& path, int flags);

}  // namespace verbstat
