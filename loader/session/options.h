// What to observe, and for how long.
#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "loader/sources/kernel/kernel_source.h"

namespace verbstat {

enum class DataPath { automatic, preload, off };

struct SessionOptions {
    std::vector<std::string> command;
    bool machine_wide = false;  // implied when there is no other target
    std::string device;         // "NAME" or "NAME/PORT"; empty for all
    Grouping grouping;
    DataPath data_path = DataPath::automatic;
    Mechanism mechanism = Mechanism::automatic;
    KernelLimits limits;

    std::string user;
    bool command_output_to_stderr = false;

    std::optional<std::chrono::nanoseconds> interval;
    std::optional<std::chrono::nanoseconds> duration;  // from the end of the delay
    std::chrono::nanoseconds delay{};
};

}  // namespace verbstat
