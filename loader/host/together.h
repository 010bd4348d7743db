// Overlapping slow system calls.
#pragma once

#include <functional>

namespace verbstat {

// Returns once `work`, which must not throw, has been called with each number below `count`.
void for_each_together(size_t count, size_t most_threads, const std::function<void(size_t)>& work);

}  // namespace verbstat
