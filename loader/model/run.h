// What holds for every report of a run.
#pragma once

#include <map>
#include <string>
#include <vector>

namespace verbstat {

// The last two are of `counters` and `res`, and are never recorded.
enum class Subject { verbs, functions, counters, resources };

struct Run {
    Subject subject = Subject::verbs;
    bool machine_wide = false;
    bool has_custom_series = false;          // from a user's BPF object
    std::vector<std::string> split;          // the labels that --by added, such as pid and comm
    std::vector<std::string> events;         // the names of those that were counted
    std::vector<std::string> shared_events;  // those of them that count for a whole socket or device
    std::map<std::string, double> literals;  // as formulas name them, in lower case and without the #
    std::string cpuid;                       // as perf spells it

    // The devices' own counters.
    static constexpr const char* kSwitchedOff = "off";
    bool has_counters = false;
    bool has_port_bytes = false;
    std::string device;                           // the DEV[/PORT] that they were read from; empty for all
    std::map<std::string, std::string> counters;  // each one's series at the start, or kSwitchedOff

    bool operator==(const Run&) const = default;
};

}  // namespace verbstat
