#include "loader/preload/system.h"

#include <linux/futex.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <csignal>
#include <cstring>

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
std::array<FreeBlock*, 64> free_blocks;
// Each size has chunks of its own, so that thousands of queues lie on few pages.
struct Chunk {
    char* start;
    size_t left;
};
std::array<Chunk, 12> chunks;

constexpr size_t kSmallestBlock = 64;
constexpr size_t kChunkBytes = 16 << 10;

size_t size_class(size_t bytes) { return std::bit_width(std::max(bytes, kSmallestBlock) - 1); }

char* map(size_t bytes) {
    const long address =
        raw(SYS_mmap, nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0L);
    return address < 0 ? nullptr : reinterpret_cast<char*>(address);
}

}  // namespace

void Locked::acquire() {
    const uint64_t all = ~0ULL;
    uint64_t before = 0;
    if (lock_depth == 0) raw(SYS_rt_sigprocmask, SIG_BLOCK, &all, &before, sizeof all);
    if (lock_depth++ != 0) return;
    saved_signals = before;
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

void* allocate(size_t bytes) {
    const size_t order = size_class(bytes);
    bytes = size_t{1} << order;
    if (FreeBlock* block = free_blocks[order]) {
        free_blocks[order] = block->next;
        return std::memset(block, 0, bytes);
    }
    if (bytes >= kChunkBytes / 4) return map(bytes);
    static_assert(size_t{1} << chunks.size() == kChunkBytes / 4);
    Chunk& chunk = chunks[order];
    if (chunk.left == 0) {
        chunk.start = map(kChunkBytes);
        if (chunk.start == nullptr) return nullptr;
        chunk.left = kChunkBytes;
    }
    chunk.left -= bytes;
    return chunk.start + (kChunkBytes - bytes - chunk.left);
}

void deallocate(void* memory, size_t bytes) {
    if (memory == nullptr) return;
    auto* block = static_cast<FreeBlock*>(memory);
    block->next = free_blocks[size_class(bytes)];
    free_blocks[size_class(bytes)] = block;
}

}  // namespace verbstat::preload
