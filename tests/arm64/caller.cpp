// Calls the functions of counted.S, and two that leave without returning.
#include <sys/socket.h>
#include <unistd.h>

#include <csetjmp>
#include <cstdio>
#include <stdexcept>
#include <thread>

#include "tests/workloads/common/require.h"

extern "C" {
void spin_200();
void spin_2000();
void spin_20000();
void spin_200000();
void loop_first(long rounds);
void outer();
void recurse(long levels);
void tail_caller();
void neighbours_work();
void sleep_beside_light(long socket, char* byte);
void sleep_beside_heavy(long socket, char* byte);

[[gnu::noinline]] void may_throw(bool leave) {
    if (leave) throw std::runtime_error("as planned");
}

[[gnu::noinline]] void may_jump(bool leave, std::jmp_buf* target) {
    if (leave) std::longjmp(*target, 1);
}
}

namespace {

template <typename Call>
void repeat(int times, Call call) {
    for (int i = 0; i < times; ++i) call();
}

// The neighbour works only when asked, so all of its work falls inside the sleeper's call.
void sleep_beside_neighbour() {
    int ends[2];
    require(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0, "socketpair");
    std::thread neighbour([socket = ends[1]] {
        for (char rounds = 0; read(socket, &rounds, 1) == 1;) {
            for (char i = 0; i < rounds; ++i) neighbours_work();
            require(write(socket, &rounds, 1) == 1, "write");
        }
    });
    char light = 1, heavy = 10;
    repeat(20, [&] { sleep_beside_light(ends[0], &light); });
    repeat(20, [&] { sleep_beside_heavy(ends[0], &heavy); });
    close(ends[0]);
    neighbour.join();
}

bool throws(bool leave) {
    try {
        may_throw(leave);
        return false;
    } catch (const std::runtime_error&) {
        return true;
    }
}

bool jumps(bool leave) {
    std::jmp_buf target;
    if (setjmp(target) != 0) return true;
    may_jump(leave, &target);
    return false;
}

// One call in four leaves.
void leave_sometimes(const char* name, bool (*leaves)(bool)) {
    int calls = 0, left = 0;
    repeat(40, [&] { left += leaves(calls++ % 4 == 1); });
    std::printf("%s left %d times in %d\n", name, left, calls);
}

}  // namespace

int main() {
    // Enough calls of each that one timer interrupt is a small part of their sum.
    repeat(100, spin_200);
    repeat(1000, spin_2000);
    repeat(100, spin_20000);
    repeat(200, spin_200000);
    repeat(50, [] { loop_first(10); });
    repeat(100, outer);
    repeat(100, [] { recurse(5); });
    repeat(250, tail_caller);
    sleep_beside_neighbour();
    leave_sometimes("may_throw", throws);
    leave_sometimes("may_jump", jumps);
}
