// Functions that differ in how they are named and found; see steps.h.

#include <pthread.h>

#include "functions/steps.h"

namespace ns {

struct Solver {
    PROBED void step(int) { keep_frame(); }
    PROBED void step(double) { keep_frame(); }
};

PROBED void f(int) { keep_frame(); }
PROBED void f(const char*) { keep_frame(); }

}  // namespace ns

namespace {
volatile long sink;
}

extern "C" {

PROBED void compute() { keep_frame(); }
PROBED static void file_local() { keep_frame(); }

PROBED void first_caller(long) {
    compute();
    keep_frame();
}

PROBED void second_caller(long) {
    compute();
    keep_frame();
}

// Named as GCC names its copies, which it cannot be made to produce reliably.
PROBED void cloned() { keep_frame(); }
void cloned_copy() asm("cloned.isra.0");
PROBED void cloned_copy() { keep_frame(); }

[[gnu::always_inline]] static inline void melted(long value) { sink = sink * 3 + value; }
[[gnu::always_inline]] static inline void half_melted(long value) { sink = sink * 5 + value; }

void versioned_old();
void versioned();
asm(".symver versioned_old, versioned@NAMES_1");

// many_00 to many_ff are exactly as many as can be measured at once.
// clang-format off
#define SIXTEEN(X, p) \
    X(p##0) X(p##1) X(p##2) X(p##3) X(p##4) X(p##5) X(p##6) X(p##7) \
    X(p##8) X(p##9) X(p##a) X(p##b) X(p##c) X(p##d) X(p##e) X(p##f)
#define MANY(X) \
    SIXTEEN(X, many_0) SIXTEEN(X, many_1) SIXTEEN(X, many_2) SIXTEEN(X, many_3) \
    SIXTEEN(X, many_4) SIXTEEN(X, many_5) SIXTEEN(X, many_6) SIXTEEN(X, many_7) \
    SIXTEEN(X, many_8) SIXTEEN(X, many_9) SIXTEEN(X, many_a) SIXTEEN(X, many_b) \
    SIXTEEN(X, many_c) SIXTEEN(X, many_d) SIXTEEN(X, many_e) SIXTEEN(X, many_f) X(many_more)
#define DEFINE(name) PROBED void name() { sink = 0; }
#define CALL(name) name();
MANY(DEFINE)
static void call_many(long) { MANY(CALL) }
// clang-format on

}  // extern "C"

namespace {

void allocate(long bytes) {
    void* volatile block = std::malloc(bytes);
    std::free(block);
}

void* ask_on(void*) {
    for (int i = 0; i < 10000; ++i, usleep(10000)) getppid();
    return nullptr;
}

void start_thread(void* (*work)(void*)) {
    pthread_t thread;
    require(pthread_create(&thread, nullptr, work, nullptr) == 0, "pthread_create");
}

void* start_again(void*) {
    execl("/proc/self/exe", "again", "gate", "0", "0", "getppid", "21", "0", "gate", "0", "0", nullptr);
    give_up("execl");
}

// One call is inlined, and the other goes to a copy that is not.
void call_half_melted(long value) {
    half_melted(value);
    void (*volatile copy)(long) = half_melted;
    copy(value);
}

}  // namespace

int main(int argc, char** argv) {
    return run_steps(argc, argv,
                     {{"compute", [](long) { compute(); }},
                      {"file_local", [](long) { file_local(); }},
                      {"first_caller", first_caller},
                      {"second_caller", second_caller},
                      {"step_int", [](long) { ns::Solver().step(1); }},
                      {"step_double", [](long) { ns::Solver().step(1.0); }},
                      {"f_int", [](long) { ns::f(1); }},
                      {"f_text", [](long) { ns::f(""); }},
                      {"cloned", [](long) { cloned(); }},
                      {"cloned_copy", [](long) { cloned_copy(); }},
                      {"melted", [](long value) { melted(value); }},
                      {"half_melted", call_half_melted},
                      {"version_1", [](long) { versioned_old(); }},
                      {"version_2", [](long) { versioned(); }},
                      {"end_first_thread",
                       [](long) {
                           start_thread(ask_on);
                           pthread_exit(nullptr);
                       }},
                      {"exec_in_thread",
                       [](long) {
                           start_thread(start_again);
                           pause();
                       }},
                      {"many", call_many},
                      {"malloc", allocate},
                      {"getppid", [](long) { getppid(); }},
                      {"getsid", [](long) { sink = getsid(0); }}});
}
