// Functions that cause a known number of page faults; see steps.h. Each step calls the function of its name
// with SIZE pages, except these:
//
//   hire 3 0           starts three threads; the Kth prints "thread K TID" and waits
//   work CALLS SIZE    the Kth of them calls touch_pages with K times SIZE pages

#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>

#include <atomic>
#include <ctime>

#include "functions/steps.h"

namespace {

std::atomic<long> neighbour_rounds;
std::atomic<bool> neighbour_wanted;
int cpus[2];
int zeros;

}  // namespace

extern "C" {

PROBED void touch_pages(char* start, long pages) { touch(start, pages); }

PROBED void touch_sleeping(char* start, long pages) {
    start = touch(start, pages / 2);
    const timespec pause{.tv_nsec = 20'000'000};
    require(nanosleep(&pause, nullptr) == 0, "nanosleep");
    touch(start, pages - pages / 2);
}

// It begins on the first CPU and ends on the second.
PROBED void touch_migrating(char* start, long pages) {
    start = touch(start, pages / 2);
    pin(cpus[1]);
    touch(start, pages - pages / 2);
}

// Halfway, it gives way until another thread on its CPU has made a whole round of faults.
PROBED void touch_crowded(char* start, long pages) {
    start = touch(start, pages / 2);
    for (const long seen = neighbour_rounds; neighbour_rounds < seen + 2;) sched_yield();
    touch(start, pages - pages / 2);
}

// The faults are taken in kernel mode, inside read_zero.
PROBED void touch_by_read(char* start, long pages) {
    require(read(zeros, start, pages * page_bytes) == pages * page_bytes, "read");
}

PROBED void touch_inner(char* start, long pages) { touch(start, pages); }

// Three times the pages: its own, and two calls of touch_inner.
PROBED void touch_outer(char* start, long pages) {
    touch_inner(start, pages);
    touch_inner(touch(start + pages * page_bytes, pages), pages);
    keep_frame();
}

// One page at each of `levels` levels.
PROBED void touch_recursive(char* start, long levels) {
    if (levels > 1) touch_recursive(start + page_bytes, levels - 1);
    touch(start, 1);
}

PROBED void jump_target(char* start, long pages) { touch(start, pages); }

// Each of these two touches the pages, and then jumps to a function that touches as many again.
PROBED void jump_within(char* start, long pages) { jump_target(touch(start, pages), pages); }
PROBED void jump_to_libc(char* start, long pages) { std::memset(touch(start, pages), 1, pages * page_bytes); }

}  // extern "C"

namespace {

template <void (*function)(char*, long)>
void on_fresh(long pages) {
    function(Fresh(3 * pages).start(), pages);
}

void migrating(long pages) {
    require(cpus[1] > cpus[0], "finding two CPUs");
    pin(cpus[0]);
    on_fresh<touch_migrating>(pages);
}

void* neighbour(void*) {
    for (; neighbour_wanted; ++neighbour_rounds, sched_yield()) touch(Fresh(50).start(), 50);
    return nullptr;
}

void crowded(long pages) {
    pin(cpus[0]);
    neighbour_wanted = true;
    pthread_t thread;
    require(pthread_create(&thread, nullptr, neighbour, nullptr) == 0, "pthread_create");
    on_fresh<touch_crowded>(pages);
    neighbour_wanted = false;
    pthread_join(thread, nullptr);
}

struct Worker {
    sem_t go;
    long pages;
} workers[8];
long hired;
sem_t done;

void* worker(void* argument) {
    auto& self = *static_cast<Worker*>(argument);
    warm_stack();
    say("thread %ld %d\n", hired, gettid());
    while (sem_post(&done) == 0 && sem_wait(&self.go) == 0) on_fresh<touch_pages>(self.pages);
    give_up("waiting for work");
}

void hire(long) {
    require(hired < 8, "hiring");
    Worker& next = workers[hired++];
    sem_init(&next.go, 0, 0);
    pthread_t thread;
    require(pthread_create(&thread, nullptr, worker, &next) == 0, "pthread_create");
    sem_wait(&done);
}

void work(long pages) {
    for (long i = 0; i < hired; ++i) {
        workers[i].pages = (i + 1) * pages;
        sem_post(&workers[i].go);
    }
    for (long i = 0; i < hired; ++i) sem_wait(&done);
}

}  // namespace

int main(int argc, char** argv) {
    cpu_set_t allowed;
    require(sched_getaffinity(0, sizeof allowed, &allowed) == 0, "sched_getaffinity");
    for (int cpu = 0, found = 0; cpu < CPU_SETSIZE && found < 2; ++cpu) {
        if (CPU_ISSET(cpu, &allowed)) cpus[found++] = cpu;
    }
    zeros = open("/dev/zero", O_RDONLY);
    sem_init(&done, 0, 0);
    return run_steps(argc, argv,
                     {{"touch_pages", on_fresh<touch_pages>},
                      {"touch_sleeping", on_fresh<touch_sleeping>},
                      {"touch_migrating", migrating},
                      {"touch_crowded", crowded},
                      {"touch_by_read", on_fresh<touch_by_read>},
                      {"touch_outer", on_fresh<touch_outer>},
                      {"touch_recursive", on_fresh<touch_recursive>},
                      {"jump_within", on_fresh<jump_within>},
                      {"jump_to_libc", on_fresh<jump_to_libc>},
                      {"hire", hire},
                      {"work", work}});
}
