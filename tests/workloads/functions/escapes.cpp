// Calls that do not simply return, each of which a replaced return address would break; see steps.h.

#include <pthread.h>
#include <ucontext.h>

#include <csetjmp>

#include "functions/steps.h"

namespace {

struct Escape {};
std::jmp_buf landing;
ucontext_t scheduler, coroutines[2];
char stacks[2][16 * page_bytes];
int unwound;

struct Guard {
    ~Guard() { ++unwound; }
};

}  // namespace

extern "C" {

PROBED void maybe_throw(char* start, long pages, bool escape) {
    touch(start, pages);
    if (escape) throw Escape{};
}

PROBED void pass_through(char* start, long pages, bool escape) {
    const Guard guard;
    maybe_throw(start, pages, escape);
}

PROBED bool catch_it(char* start, long pages, bool escape) {
    try {
        pass_through(start, pages, escape);
    } catch (const Escape&) {
        return true;
    }
    return false;
}

PROBED void maybe_longjmp(char* start, long pages, bool escape) {
    touch(start, pages);
    if (escape) std::longjmp(landing, 1);
}

PROBED bool land(char* start, long pages, bool escape) {
    if (setjmp(landing) != 0) return true;
    maybe_longjmp(start, pages, escape);
    return false;
}

[[noreturn]] PROBED void never_return() { std::longjmp(landing, 1); }

PROBED void yield_inside(int which) {
    require(swapcontext(&coroutines[which], &scheduler) == 0, "swapcontext");
}

// A pending cancellation acts in pthread_testcancel.
PROBED void maybe_cancel(bool escape) {
    if (escape) pthread_cancel(pthread_self());
    pthread_testcancel();
    keep_frame();
}

PROBED void always_throw(char*, long) { throw Escape{}; }
PROBED void only_touch(char* start, long pages) { touch(start, pages); }

PROBED void dispatch(void (*task)(char*, long), char* start, long pages) {
    try {
        task(start, pages);
    } catch (const Escape&) {
        ++unwound;
    }
    keep_frame();
}

PROBED void descend(long levels, char* start, long pages, bool escape) {
    levels > 0 ? descend(levels - 1, start, pages, escape) : maybe_throw(start, pages, escape);
    keep_frame();
}

// Each turn touches a page, and jumps to the other.
void pong(char* page, long turns);
PROBED void ping(char* page, long turns) { pong(touch(page, 1), turns); }
PROBED void pong(char* page, long turns) {
    if (turns > 1) ping(page, turns - 1);
}

}  // extern "C"

namespace {

// Two calls that escape, and one that returns.
template <bool (*function)(char*, long, bool)>
void thrice(long pages) {
    for (const bool escape : {true, false, true}) {
        require(function(Fresh(pages).start(), pages, escape) == escape, "escaping");
    }
}

void throwing(long pages) {
    unwound = 0;
    thrice<catch_it>(pages);
    require(unwound == 3, "unwinding");
}

// From one call site, with other faults in between.
void throw_then_touch(long pages) {
    dispatch(always_throw, nullptr, 0);
    touch(Fresh(100).start(), 100);
    dispatch(only_touch, Fresh(pages).start(), pages);
}

// Calls are abandoned at 30 depths, and then one returns from below them all.
void throw_from_many_depths(long pages) {
    for (long levels = 0; levels < 30; ++levels) {
        try {
            descend(levels, nullptr, 0, true);
        } catch (const Escape&) {
            ++unwound;
        }
    }
    descend(40, Fresh(pages).start(), pages, false);
}

void no_return(long) {
    if (setjmp(landing) == 0) never_return();
}

void start_coroutine(int which) {
    ucontext_t& context = coroutines[which];
    getcontext(&context);
    context.uc_stack = {.ss_sp = stacks[which], .ss_size = sizeof stacks[which]};
    context.uc_link = &scheduler;
    makecontext(&context, reinterpret_cast<void (*)()>(yield_inside), 1, which);
    swapcontext(&scheduler, &context);
}

// The thread touches the pages while the call is suspended.
void coroutine(long pages) {
    start_coroutine(0);
    touch(Fresh(pages).start(), pages);
    swapcontext(&scheduler, &coroutines[0]);
}

// Two calls that overlap without nesting. SIZE says which of the two stacks goes first.
void interleave(long first) {
    for (const long which : {first, 1 - first}) start_coroutine(which);
    for (const long which : {first, 1 - first}) swapcontext(&scheduler, &coroutines[which]);
}

void* cancelled(void*) {
    const Guard guard;
    maybe_cancel(false);
    maybe_cancel(true);
    return nullptr;
}

void cancel(long) {
    unwound = 0;
    pthread_t thread;
    void* result = nullptr;
    require(pthread_create(&thread, nullptr, cancelled, nullptr) == 0, "pthread_create");
    require(pthread_join(thread, &result) == 0 && result == PTHREAD_CANCELED && unwound == 1, "cancelling");
}

}  // namespace

int main(int argc, char** argv) {
    return run_steps(argc, argv,
                     {{"throw", throwing},
                      {"longjmp", thrice<land>},
                      {"dispatch", throw_then_touch},
                      {"depths", throw_from_many_depths},
                      {"ping", [](long turns) { ping(Fresh(turns).start(), turns); }},
                      {"no_return", no_return},
                      {"coroutine", coroutine},
                      {"interleave", interleave},
                      {"cancel", cancel}});
}
