// What the programs in this folder share. Their arguments are triples, NAME CALLS SIZE, run in order.
// Two steps are common to all:
//
//   gate 0 0      prints "ready N" at the Nth gate, and waits for a line or the end of input
//   pin 1 CPU     moves to that CPU
//
// Each prints "finished" at the end. Once it has warmed up, only its steps cause page faults.
#pragma once

#include <link.h>
#include <sched.h>
#include <sys/mman.h>

#include <cstdlib>
#include <cstring>
#include <initializer_list>

#include "common/require.h"

// One body with this very name, and every call in the source really made.
#if __has_attribute(noipa)
#define PROBED [[gnu::noipa]]
#else
#define PROBED [[gnu::noinline]]
#endif

constexpr long page_bytes = 4096;

// After a call, it keeps the compiler from turning that call into a jump.
inline void keep_frame() { asm volatile("" ::: "memory"); }

// Returns the page after the last.
[[gnu::always_inline]] inline char* touch(char* page, long pages) {
    for (; pages > 0; --pages, page += page_bytes) *static_cast<volatile char*>(page) = 1;
    return page;
}

// Memory that faults once for each page. The extra page makes a size of 0 valid.
class Fresh {
public:
    explicit Fresh(long pages)
        : bytes_((pages + 1) * page_bytes),
          start_(mmap(nullptr, bytes_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) {
        require(start_ != MAP_FAILED, "mmap");
        // It fails only on a kernel without huge pages.
        madvise(start_, bytes_, MADV_NOHUGEPAGE);
    }
    Fresh(const Fresh&) = delete;
    ~Fresh() { munmap(start_, bytes_); }
    char* start() const { return static_cast<char*>(start_); }

private:
    long bytes_;
    void* start_;
};

// Unlike stdio's streams, it allocates nothing.
template <typename... Values>
void say(const char* format, Values... values) {
    char line[100];
    const int length = std::snprintf(line, sizeof line, format, values...);
    require(write(STDOUT_FILENO, line, length) == length, "write");
}

inline void pin(long cpu) {
    cpu_set_t only;
    CPU_ZERO(&only);
    CPU_SET(cpu, &only);
    require(sched_setaffinity(0, sizeof only, &only) == 0, "sched_setaffinity");
}

[[gnu::noinline]] inline void warm_stack() {
    char room[32 * page_bytes];
    touch(room, 32);
}

inline int warm_file(dl_phdr_info* file, size_t, void*) {
    for (int i = 0; i < file->dlpi_phnum; ++i) {
        const auto& segment = file->dlpi_phdr[i];
        if (segment.p_type != PT_LOAD) continue;
        const uintptr_t start = file->dlpi_addr + segment.p_vaddr;
        for (uintptr_t at = start & -page_bytes; at < start + segment.p_memsz; at += page_bytes) {
            auto* page = reinterpret_cast<char*>(at);
            static_cast<void>(*static_cast<volatile char*>(page));
            // It fails on the part that relocation has left read-only.
            if (segment.p_flags & PF_W) madvise(page, page_bytes, MADV_POPULATE_WRITE);
        }
    }
    return 0;
}

// The first instruction that a process steps under a uprobe faults in the kernel's page for doing so. A test
// that probes this function too keeps that one fault out of the others.
extern "C" PROBED inline void prime_probes() { keep_frame(); }

struct Step {
    const char* name;
    void (*once)(long size);
};

inline int run_steps(int argc, char** argv, std::initializer_list<Step> steps) {
    require(argc % 3 == 1, "reading the arguments");
    dl_iterate_phdr(warm_file, nullptr);
    warm_stack();
    for (int gates = 0, i = 1; i < argc; i += 3) {
        if (std::strcmp(argv[i], "gate") == 0) {
            say("ready %d\n", ++gates);
            for (char c = 0; c != '\n' && read(STDIN_FILENO, &c, 1) == 1;) continue;
            continue;
        }
        auto* once = std::strcmp(argv[i], "pin") == 0 ? pin : nullptr;
        for (const Step& step : steps) {
            if (std::strcmp(argv[i], step.name) == 0) once = step.once;
        }
        require(once != nullptr, argv[i]);
        prime_probes();
        const long size = std::atol(argv[i + 2]);
        for (long calls = std::atol(argv[i + 1]); calls > 0; --calls) once(size);
    }
    say("%s\n", "finished");
    return 0;
}
