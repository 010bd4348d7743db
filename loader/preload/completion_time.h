// Sampling the time from a signalled post to the poll that finds its completion.
//
// Each timed post marks its queue, and the next signalled request there is timed. A CQ has room for one.
// Programs often give all their requests one wr_id, but a send queue completes in order, so it is known by
// its position.
#pragma once

#include "loader/preload/objects.h"
#include "loader/preload/thread.h"

namespace verbstat::preload {

// For a QP's send queue that is being opened. Needs the lock.
void prepare_timing(Queue& queue);

// The staged request to time, if any.
[[gnu::always_inline]] inline const Staged* first_watched(Queue& queue) {
    queue.timed_index = 0;
    for (uint32_t i = 0; queue.watched != 0 && i < queue.staged_count; ++i) {
        if ((queue.staged[i].shape & queue.watched) != 0) return &queue.staged[i];
    }
    return nullptr;
}

void begin_timing(Queue& queue, const Staged& request, uint64_t wr_id);

// After a post that accepted only this many of the staged requests.
void stop_timing_refused(Queue& queue, uint32_t accepted);

// `qp` is a key's field, or VS_QP_NONE for whichever is being timed.
void stop_timing(Object& cq, uint32_t qp);

// 0 if there is none.
[[gnu::always_inline]] inline uint32_t timed_qp(const Object* cq) {
    return __builtin_expect(cq != nullptr, 1) ? __atomic_load_n(&cq->timed.qp, __ATOMIC_RELAXED) : 0;
}

// For a send's completion that has just been counted, of the QP whose request is being timed.
void note_completion(const Queue& queue, uint64_t wr_id);

}  // namespace verbstat::preload
