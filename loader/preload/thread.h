// What each thread keeps to itself, so that counting needs no lock: its cells and its view of each queue.
#pragma once

#include "loader/preload/completion_cells.h"
#include "loader/preload/layout.h"
#include "loader/preload/table.h"

namespace verbstat::preload {

struct Object;

// The ways into a queue. Each has its own Queue, found by the object's address with this in the low bits.
enum class Path : uint8_t { send, recv, poll, notify, extended, srq_recv, srq_ops, wq_recv, count };

inline uint64_t queue_key(const void* object, Path path) {
    return reinterpret_cast<uint64_t>(object) | static_cast<uint64_t>(path);
}

// A request that has been read but is not yet known to be accepted.
struct Staged {
    uint64_t shape;
    uint64_t request;  // its address, or its wr_id if it was built
};

// Most traffic repeats itself, so the last request's cell is kept at hand.
struct LastRequest {
    uint64_t shape;
    vs_cell* cell;
};

// What the usual call needs is in the first cache line.
struct Queue {
    void* original;  // the provider's function; extended queues keep theirs in `object`
    vs_cell* calls;
    union {
        LastRequest last{};
        CompletionCells completions;  // if it `polls()`
    };
    uint32_t until_sample;
    uint16_t verb;
    bool lasting;      // false for the stand-in that serves one call when memory has run out
    uint32_t always;   // IBV_SEND_SIGNALED if the QP signals every request
    uint32_t watched;  // VS_SIGNALED while the next such request is to be timed to its completion
    uint64_t whose;
    Object* object;
    uint32_t staged_count;
    uint32_t staged_capacity;
    Staged* staged;
    CompletionCells::Block* completion_blocks;
    // For timing a request to its completion.
    uint32_t timed_index;  // one more than that of the staged request that is being timed, or 0
    Object* send_cq;
    uint64_t signaled_before;   // the requests counted in other cells than the last
    uint64_t last_cell_before;  // the last cell's count when it was chosen
    int longest_list;           // of scatter entries that the provider is known to accept

    [[nodiscard]] bool polls() const { return (verb & ~VS_EXTENDED) == vs_verb_poll_cq; }
};

static_assert(offsetof(Queue, staged_count) == 64 && sizeof(Queue) <= 128);

struct Thread {
    Table<Queue> queues;
    Table<vs_cell> cells;
    vs_cells_record* record = nullptr;
    vs_cells_record* next_record = nullptr;
    uint32_t cells_left = 0;
    bool making_cell = false;
    uint32_t tid = 0;
    Thread* previous = nullptr;
    Thread* next = nullptr;
};

// Never null: a thread that has counted nothing shares one empty Thread, in which every search misses.
extern constinit thread_local Thread* this_thread;

// Gives the calling thread a Thread of its own, unless memory has run out. Needs the lock.
bool enrol_thread();

// Drops every thread's view of an object, whose address may be reused. Needs the lock.
void forget_queues(const void* object);

// Keeps a copy of the queue for this thread. Needs the lock.
Queue* keep_queue(uint64_t key, const Queue& queue);

vs_cell* new_cell(uint64_t key);

// Sets room aside, on a call that is slow anyway, so that the next new cells need no lock.
void reserve_cells();

// This thread's cell for a key. If there is no room for one, the loss is declared and a scratch cell
// returned.
[[gnu::always_inline]] inline vs_cell* cell(uint64_t key) {
    vs_cell* found = this_thread->cells.find(key);
    return found != nullptr ? found : new_cell(key);
}

// One store changes both, so that a reader, or SIGKILL, never finds a count without its sum.
[[gnu::always_inline]] inline void add(vs_cell* cell, uint64_t count, uint64_t sum) {
    using Pair = uint64_t __attribute__((vector_size(16), may_alias));
    *reinterpret_cast<Pair*>(cell) += Pair{count, sum};
}

inline void count_time(uint32_t verb, uint32_t row, uint64_t ns) {
    add(cell(vs_what(vs_kind_call_ns, verb, vs_bucket(ns)) | row), 1, ns);
}

}  // namespace verbstat::preload
