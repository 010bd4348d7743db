#include "loader/preload/system.h"

#include <linux/futex.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <csignal>
#include <cstring>
#include <new>

namespace verbstat::preload {
namespace {

enum LockState : int { kFree, kHeld, kContended };
std::atomic<int> lock_state{kFree};
thread_local unsigned lock_depth;
thread_local uint64_t saved_signals;

// Blocks come in powers of two. Freed ones are kept for reuse and never unmapped, so a signal handler that
// grows a table cannot pull memory from under the lookup that it interrupted.
struct FreeBlock {
    FreeBlock* next;
};
// Each size has chunks of its own, so that thousands of queues lie on few pages.
struct Chunk {
    char* start;
    size_t left;
};
struct Heap {
    std::array<FreeBlock*, 64> free_blocks;
    std::array<Chunk, 12> chunks;
};
std::array<Heap, 2> heaps;  // by InChild

enum CloneState : int { kUnnoticed, kNoticing, kNoticed };
std::atomic<int> never_cloned{kNoticed};
std::atomic<int>* clone_state = &never_cloned;

constexpr size_t kSmallestBlock = 64;
constexpr size_t kChunkBytes = 16 << 10;

size_t size_class(size_t bytes) { return std::bit_width(std::max(bytes, kSmallestBlock) - 1); }

char* map(size_t bytes, InChild kind) {
    const long address =
        raw(SYS_mmap, nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0L);
    if (address < 0) return nullptr;
    if (kind == InChild::zeroed) raw(SYS_madvise, address, bytes, MADV_WIPEONFORK);
    return reinterpret_cast<char*>(address);
}

// The thread that held the lock at the clone, if any, is not in this process.
bool takes_lock_for_clone() {
    int state = kUnnoticed;
    if (*clone_state == kNoticed) return false;
    if (clone_state->compare_exchange_strong(state, kNoticing)) {
        lock_state = kHeld;
        return true;
    }
    while (*clone_state != kNoticed) raw(SYS_sched_yield);
    return false;
}

}  // namespace

void Locked::acquire() {
    const uint64_t all = ~0ULL;
    uint64_t before = 0;
    if (lock_depth == 0) raw(SYS_rt_sigprocmask, SIG_BLOCK, &all, &before, sizeof all);
    if (lock_depth++ != 0) return;
    saved_signals = before;
    if (takes_lock_for_clone()) return notice_fork();
    int expected = kFree;
    if (lock_state.compare_exchange_strong(expected, kHeld)) return;
    while (lock_state.exchange(kContended) != kFree)
        raw(SYS_futex, &lock_state, FUTEX_WAIT_PRIVATE, kContended, nullptr);
}

void Locked::release() {
    if (--lock_depth != 0) return;
    if (lock_state.exchange(kFree) == kContended) raw(SYS_futex, &lock_state, FUTEX_WAKE_PRIVATE, 1);
    raw(SYS_rt_sigprocmask, SIG_SETMASK, &saved_signals, nullptr, sizeof saved_signals);
}

void watch_for_clones() {
    if (clone_state != &never_cloned) return;
    if (char* page = map(sizeof *clone_state, InChild::zeroed))
        clone_state = new (page) std::atomic<int>(kNoticed);
}

bool is_unnoticed_clone() { return clone_state->load(std::memory_order_relaxed) != kNoticed; }

void notice_fork() {
    is_forked_child = true;
    ++fork_count;
    heaps[static_cast<size_t>(InChild::zeroed)] = {};
    on_fork();
    *clone_state = kNoticed;
}

void* allocate(size_t bytes, InChild kind) {
    auto& [free_blocks, chunks] = heaps[static_cast<size_t>(kind)];
    const size_t order = size_class(bytes);
    bytes = size_t{1} << order;
    if (FreeBlock* block = free_blocks[order]) {
        free_blocks[order] = block->next;
        return std::memset(block, 0, bytes);
    }
    if (bytes >= kChunkBytes / 4) return map(bytes, kind);
    static_assert(size_t{1} << Heap{}.chunks.size() == kChunkBytes / 4);
    Chunk& chunk = chunks[order];
    if (chunk.left == 0) {
        chunk.start = map(kChunkBytes, kind);
        if (chunk.start == nullptr) return nullptr;
        chunk.left = kChunkBytes;
    }
    chunk.left -= bytes;
    return chunk.start + (kChunkBytes - bytes - chunk.left);
}

void deallocate(void* memory, size_t bytes, InChild kind) {
    if (memory == nullptr) return;
    auto& free_blocks = heaps[static_cast<size_t>(kind)].free_blocks;
    auto* block = static_cast<FreeBlock*>(memory);
    block->next = free_blocks[size_class(bytes)];
    free_blocks[size_class(bytes)] = block;
}

}  // namespace verbstat::preload
