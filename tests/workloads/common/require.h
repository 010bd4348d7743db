// How a workload gives up: at once, and with a status that no test expects.
#pragma once

#include <unistd.h>

#include <cerrno>
#include <cstdio>

[[noreturn]] inline void give_up(const char* what) {
    std::fprintf(stderr, "%s: failed at %s (errno %d)\n", program_invocation_short_name, what, errno);
    _exit(99);
}

inline void require(bool condition, const char* what) {
    if (!condition) give_up(what);
}

template <typename T>
T* required(T* pointer, const char* what) {
    if (pointer == nullptr) give_up(what);
    return pointer;
}
