// The data-path calls on which the library reads the clock.
//
// About one in 256 is timed, and each has the same chance, but for a queue's first, which is cold. Where
// calls are far apart, more are sampled without being timed, which tells when the traffic began and ended.
#pragma once

#include "loader/preload/thread.h"

namespace verbstat::preload {

// For a queue that is being opened.
void prepare_sampling(Queue& queue);

// Makes the queue's next call a sample, with no effect on which are timed.
void sample_next_call(Queue& queue);

// The time if the call is to be timed, and otherwise 0.
uint64_t begin_sample(Queue& queue);

// Records the sample and picks the next.
void end_sample(Queue& queue, uint64_t start_ns, int result);

}  // namespace verbstat::preload
