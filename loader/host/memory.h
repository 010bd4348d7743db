// How much memory this process may use.
#pragma once

#include <cstdint>

namespace verbstat {

// In bytes: the least of the machine's memory, `ulimit -v`, `ulimit -d` and the limits of its cgroups.
uint64_t memory_limit();

}  // namespace verbstat
