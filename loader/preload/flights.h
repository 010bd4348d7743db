// Sampling the time from a signalled post to the poll that finds its completion.
//
// Each sampled post marks its queue, and the next signalled request there is timed. A CQ has room for one.
#pragma once

#include "loader/preload/objects.h"
#include "loader/preload/thread.h"

namespace verbstat::preload {

// For a QP's send queue that is being opened. Needs the lock.
void prepare_flights(Queue& queue);

// How many this thread has posted there.
inline uint64_t signaled_requests(const Queue& queue) {
    return queue.signaled_before +
           ((queue.last.shape & VS_SIGNALED) != 0 ? queue.last.cell->count - queue.last_cell_before : 0);
}

// The staged request to time, if any.
[[gnu::always_inline]] inline const Staged* first_watched(Queue& queue) {
    queue.timed_index = 0;
    for (uint32_t i = 0; queue.watched != 0 && i < queue.staged_count; ++i) {
        if ((queue.staged[i].shape & queue.watched) != 0) return &queue.staged[i];
    }
    return nullptr;
}

void begin_flight(Queue& queue, const Staged& request, uint64_t wr_id);

// After a post that accepted only this many of the staged requests.
void refuse_flight(Queue& queue, uint32_t accepted);

void abandon_flight(Object& cq, uint32_t qp);

// 0 if there is none.
[[gnu::always_inline]] inline uint32_t timed_qp(const Object* cq) {
    return __builtin_expect(cq != nullptr, 1) ? __atomic_load_n(&cq->flight.qp, __ATOMIC_RELAXED) : 0;
}

[[gnu::always_inline]] inline bool may_be_timed(const Object* cq, uint32_t qp) {
    const uint32_t timed = timed_qp(cq);
    return timed != 0 && (timed == qp || qp == VS_QP_NONE);
}

// For a send's completion, while its CQ is timing one. `qp` is VS_QP_NONE if the CQ does not tell.
void note_completion(const Queue& queue, uint32_t qp, uint64_t wr_id);

}  // namespace verbstat::preload
