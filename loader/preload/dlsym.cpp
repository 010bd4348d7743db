// Hands out the wrappers to programs that fetch verbs with dlsym or dlvsym, as NCCL does.
//
// The real functions look at their return address to tell who is asking. So a stub picks a function and
// jumps to it, and for every name but a verb's, that is the real one.
#include <dlfcn.h>

#include "loader/preload/exports.h"
#include "loader/preload/symbols.h"

namespace verbstat::preload {
namespace {

using Lookup = void* (*)(void*, const char*, const char*);

void* nothing_found(void* /*handle*/, const char* /*name*/, const char* /*version*/) { return nullptr; }

template <bool versioned>
Lookup real() {
    static void* cached;
    void* found = __atomic_load_n(&cached, __ATOMIC_RELAXED);
    if (found == nullptr)
        __atomic_store_n(&cached, found = next_in_libc(versioned ? "dlvsym" : "dlsym"), __ATOMIC_RELAXED);
    return found != nullptr ? reinterpret_cast<Lookup>(found) : nothing_found;
}

template <bool versioned>
void* look_up_verb(void* handle, const char* name, const char* version) {
    Export& symbol = *find_export(name);
    // First, so that dlerror speaks of the program's own lookup.
    void* original = symbol.original();
    void* found = real<versioned>()(handle, name, version);
    // A program that asks whether libibverbs is loaded must not find this library instead.
    if (found == symbol.wrapper && original == nullptr) return real<versioned>()(RTLD_NEXT, name, version);
    return found != nullptr && found == original ? symbol.wrapper : found;
}

template <bool versioned>
Lookup choose(void* handle, const char* name) {
    return handle != RTLD_NEXT && find_export(name) != nullptr ? look_up_verb<versioned> : real<versioned>();
}

}  // namespace

extern "C" [[gnu::used]] Lookup choose_dlsym(void* handle, const char* name) {
    return choose<false>(handle, name);
}
extern "C" [[gnu::used]] Lookup choose_dlvsym(void* handle, const char* name) {
    return choose<true>(handle, name);
}

// clang-format off
#if defined(__x86_64__)
#define CHOOSE_AND_JUMP(chooser) \
    "endbr64\n" \
    "push %rdi; push %rsi; push %rdx; .cfi_adjust_cfa_offset 24\n" \
    "call " chooser "\n" \
    "pop %rdx; pop %rsi; pop %rdi; .cfi_adjust_cfa_offset -24\n" \
    "jmp *%rax\n"
#elif defined(__aarch64__)
#define CHOOSE_AND_JUMP(chooser) \
    "hint 34\n" /* bti c */ \
    "stp x0, x1, [sp, -32]!; stp x2, x30, [sp, 16]; .cfi_adjust_cfa_offset 32; .cfi_offset 30, -8\n" \
    "bl " chooser "; mov x16, x0\n" \
    "ldp x2, x30, [sp, 16]; ldp x0, x1, [sp], 32; .cfi_adjust_cfa_offset -32; .cfi_restore 30\n" \
    "br x16\n"
#endif

#define STUB(name) \
    asm(".pushsection .text; .globl " name "; .type " name ", %function; .p2align 4\n" \
        name ": .cfi_startproc\n" CHOOSE_AND_JUMP("choose_" name) \
        ".cfi_endproc; .size " name ", . - " name "; .popsection")
// clang-format on

STUB("dlsym");
STUB("dlvsym");

}  // namespace verbstat::preload
