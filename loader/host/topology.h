// The facts about this machine's processors that perf's formulas can name.
#pragma once

#include <filesystem>

#include "loader/model/run.h"

namespace verbstat {

// Sets `cpuid` and those of the `literals` that can be found.
void describe_processors(const std::filesystem::path& sysfs, Run& run);

}  // namespace verbstat
