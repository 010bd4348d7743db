// What the benchmark and the processes that it measures agree on.
#pragma once

namespace bench {

// Each loop is timed in this many batches. Their median ignores the ones that the scheduler interrupted.
inline constexpr int kBatches = 41;

// Lines are tagged because they share a pipe with whatever verbstat prints.
inline constexpr const char* kTimesTag = "bench-times";    // ns per post, empty poll, full poll
inline constexpr const char* kCountsTag = "bench-counts";  // posts, polls, requests, bytes, completions

inline constexpr unsigned kMessageBytes = 64;

}  // namespace bench
