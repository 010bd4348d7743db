#include "loader/preload/thread.h"

#include <pthread.h>

#include <atomic>
#include <new>
#include <utility>

#include "loader/preload/segment.h"
#include "loader/preload/symbols.h"

namespace verbstat::preload {
namespace {

// Threads past this many share rows, each taking over the cells of one that has ended.
constexpr uint32_t kMostNamedThreads = 4096;

constexpr uint32_t kCellsInRecord = sizeof(vs_cells_record::cells) / sizeof(vs_cell);

constinit Thread nobody;
Thread* running;
Thread* resting;
uint32_t named_threads;
alignas(16) vs_cell scratch;

pthread_key_t exit_key;
decltype(&pthread_setspecific) set_specific;

void dispose(Queue* queue) {
    if (queue->polls()) queue->completions.clear(queue->completion_blocks);
    release(queue->staged, queue->staged_capacity);
    release(queue);
}

void on_thread_exit(void* /*value*/) {
    const Locked locked;
    Thread* thread = this_thread;
    if (thread == &nobody) return;
    this_thread = &nobody;
    (thread->previous != nullptr ? thread->previous->next : running) = thread->next;
    if (thread->next != nullptr) thread->next->previous = thread->previous;
    thread->queues.clear(dispose);
    if (thread->tid == 0) {
        thread->next = resting;
        resting = thread;
    } else {
        thread->cells.clear();
        release(thread);
    }
}

void after_fork_in_child() {
    is_forked_child = true;
    segment::leave();
    this_thread = &nobody;
    running = resting = nullptr;
    named_threads = 0;
    Locked::release();
}

// Before glibc 2.34 these two are in libpthread, which is there by the time libibverbs is.
void watch_exits() {
    auto* create = reinterpret_cast<decltype(&pthread_key_create)>(next_in_libc("pthread_key_create"));
    if (create != nullptr && create(&exit_key, on_thread_exit) == 0)
        set_specific = reinterpret_cast<decltype(set_specific)>(next_in_libc("pthread_setspecific"));
}

// The library is linked to be initialised first, so its lock is the last that a fork takes. Another handler
// may wait for a mutex that some thread holds around a verb.
[[gnu::constructor]] void watch_forks() {
    pthread_atfork(Locked::acquire, Locked::release, after_fork_in_child);
}

}  // namespace

constinit thread_local Thread* this_thread = &nobody;

bool enrol_thread() {
    if (this_thread != &nobody) return true;
    Thread* thread = resting;
    if (thread != nullptr) {
        resting = thread->next;
    } else {
        void* memory = allocate<Thread>();
        if (memory == nullptr) return false;
        thread = new (memory) Thread;
        if (named_threads < kMostNamedThreads) thread->tid = static_cast<uint32_t>(raw(SYS_gettid));
        named_threads += thread->tid != 0 ? 1 : 0;
    }
    thread->previous = nullptr;
    thread->next = running;
    if (running != nullptr) running->previous = thread;
    this_thread = running = thread;

    const KeepErrno keep;
    if (set_specific == nullptr) watch_exits();
    if (set_specific != nullptr) set_specific(exit_key, thread);
    return true;
}

void forget_queues(const void* object) {
    for (Thread* thread = running; thread != nullptr; thread = thread->next) {
        for (uint8_t path = 0; path < static_cast<uint8_t>(Path::count); ++path)
            thread->queues.erase(queue_key(object, Path{path}));
    }
}

Queue* keep_queue(uint64_t key, const Queue& queue) {
    Queue* kept = enrol_thread() ? allocate<Queue>() : nullptr;
    if (kept == nullptr) return nullptr;
    *kept = queue;
    kept->lasting = true;
    if (this_thread->queues.insert(key, kept, dispose)) return kept;
    release(kept);
    return nullptr;
}

void reserve_cells() {
    if (this_thread->next_record != nullptr || this_thread->cells_left >= kCellsInRecord / 2) return;
    const Locked locked;
    if (!enrol_thread()) return;
    Thread& thread = *this_thread;
    if (thread.making_cell || !thread.cells.make_room_for(thread.cells_left + kCellsInRecord)) return;
    vs_cells_record record{};
    record.tid = thread.tid;
    thread.next_record = segment::append(record);
}

vs_cell* new_cell(uint64_t key) {
    if (vs_key_qp(key) > VS_QP_OTHER && !segment::has_room_for_detail())
        return cell(vs_key_what(key) | vs_whose(vs_key_row(key), VS_QP_OTHER));
    if (this_thread->cells_left == 0) reserve_cells();

    Thread& thread = *this_thread;
    // A signal handler that calls a verb may have interrupted this very function.
    if (thread.making_cell || (thread.cells_left == 0 && thread.next_record == nullptr)) {
        const Locked locked;
        segment::lose(vs_loss_cells_full);
        return &scratch;
    }
    thread.making_cell = true;
    std::atomic_signal_fence(std::memory_order_seq_cst);
    if (thread.cells_left == 0) {
        thread.record = std::exchange(thread.next_record, nullptr);
        thread.cells_left = kCellsInRecord;
    }
    vs_cell* made = &thread.record->cells[kCellsInRecord - thread.cells_left--];
    __atomic_store_n(&made->key, key, __ATOMIC_RELEASE);
    thread.cells.insert(key, made);
    std::atomic_signal_fence(std::memory_order_seq_cst);
    thread.making_cell = false;
    return made;
}

}  // namespace verbstat::preload
