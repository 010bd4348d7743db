// Deciding what to probe, from facts alone.
#pragma once

#include <set>
#include <vector>

#include "loader/sources/kernel/inspector.h"

namespace verbstat {

struct Hook {
    std::string programs;  // the start of their names
    KernelFunction function;
    bool at_return = true;
    bool data_path = false;
};

struct PlanFacts {
    bool user_space = false;  // ib_uverbs is loaded
    bool consumers = false;   // kernel consumers are wanted
    KernelDevices devices;    // those that are wanted
    bool census = false;      // there are objects older than the run
    bool clues = false;       // not every target has the preload library
};

struct Plan {
    std::vector<Hook> hooks;

    // Whether every data-path function of the device is probed.
    [[nodiscard]] bool covers(const KernelDevice& device) const;
};

Plan make_plan(const PlanFacts& facts);

}  // namespace verbstat
