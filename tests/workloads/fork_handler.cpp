// A library that guards a mutex across fork, as registration caches do.
#include <pthread.h>

#include <atomic>
#include <mutex>

std::mutex cache_mutex;
std::atomic<bool> fork_has_begun;

[[gnu::constructor]] static void guard_cache() {
    const auto unlock = [] { cache_mutex.unlock(); };
    pthread_atfork(
        [] {
            fork_has_begun = true;
            cache_mutex.lock();
        },
        unlock, unlock);
}
