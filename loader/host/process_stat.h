// The fields of /proc/PID/stat that verbstat uses.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace verbstat {

struct ProcessStat {
    uint32_t pid = 0;
    std::string comm;
    char state = 0;
    uint32_t parent = 0;
    uint64_t start_ticks = 0;
    uintptr_t arguments_start = 0;  // these two are 0 for another user's process
    uintptr_t arguments_end = 0;

    // `name` is a number or "self". Nothing once the process is gone.
    static std::optional<ProcessStat> read(const std::string& name);
    static std::optional<ProcessStat> parse(const std::string& text);
};

}  // namespace verbstat
