// Forks at the two moments when a preloaded library could deadlock.
#include <infiniband/verbs.h>
#include <link.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <mutex>
#include <thread>

// In a library of its own, whose constructor registers a fork handler that takes it.
extern std::mutex cache_mutex;
extern std::atomic<bool> fork_has_begun;

namespace {

bool use_verbs() {
    ibv_context* context = ibv_open_device(ibv_get_device_list(nullptr)[0]);
    return context != nullptr && ibv_dealloc_pd(ibv_alloc_pd(context)) == 0;
}

bool child_can_use_verbs() {
    const pid_t child = fork();
    if (child == 0) {
        alarm(20);
        _exit(use_verbs() ? 0 : 1);
    }
    int status = 1;
    return waitpid(child, &status, 0) == child && status == 0;
}

std::atomic<bool> holding;
std::atomic<bool> forked;

bool fork_while_loader_is_locked() {
    std::thread walker([] {
        dl_iterate_phdr(
            [](dl_phdr_info*, size_t, void*) {
                holding = true;
                while (!forked) usleep(1000);
                return 1;
            },
            nullptr);
    });
    while (!holding.exchange(false)) usleep(1000);
    const bool worked = child_can_use_verbs();
    forked = true;
    walker.join();
    return worked;
}

bool fork_while_a_verb_is_under_a_handlers_mutex() {
    fork_has_begun = false;
    std::thread user([] {
        const std::lock_guard lock(cache_mutex);
        holding = true;
        while (!fork_has_begun) usleep(1000);
        use_verbs();
    });
    while (!holding.exchange(false)) usleep(1000);
    const bool worked = child_can_use_verbs();
    user.join();
    return worked;
}

}  // namespace

int main() { return fork_while_loader_is_locked() && fork_while_a_verb_is_under_a_handlers_mutex() ? 0 : 1; }
