#include "loader/preload/marks.h"

#include <array>

#include "loader/preload/system.h"

// A jump is the cheapest instruction to probe: every kernel emulates it.
#ifdef __x86_64__
#define VS_MARK(name) ".globl " name "\n.type " name ", @function\n" name ": jmp 1f\n1:"
#define VS_RESULT_REGISTER "rax"
#else
#define VS_MARK(name) ".globl " name "\n.type " name ", %%function\n" name ": b 1f\n1:"
#define VS_RESULT_REGISTER "x0"
#endif

#if __has_attribute(noipa)
#define VS_ONE_COPY gnu::noipa
#else
#define VS_ONE_COPY gnu::noinline
#endif

namespace verbstat::preload {

bool marking;

namespace {

[[gnu::constructor]] void look_for_request(int /*count*/, char** /*arguments*/, char** environment) {
    marking = early_variable(environment, VS_MARKS_VARIABLE "=") != nullptr;
}

// The probes match the marks by the stack pointer, which passing an argument on the stack would move.
[[VS_ONE_COPY]] uintptr_t call_with(void* function, const std::array<uintptr_t, 7>& arguments) {
    const auto [a, b, c, d, e, f, g] = arguments;
    using Function =
        uintptr_t (*)(uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t);
    return reinterpret_cast<Function>(function)(a, b, c, d, e, f, g);
}

}  // namespace

// There must be just one copy of each mark.
[[VS_ONE_COPY]] uintptr_t call_marked(const vs_mark& mark, void* function, uintptr_t a, uintptr_t b,
                                      uintptr_t c, uintptr_t d, uintptr_t e, uintptr_t f, uintptr_t g) {
    const std::array arguments{a, b, c, d, e, f, g};
    register const vs_mark* shown asm(VS_RESULT_REGISTER) = &mark;
    asm volatile(VS_MARK(VS_MARK_BEGINS) : : "r"(shown) : "memory");
    const uintptr_t result = call_with(function, arguments);
    asm volatile(VS_MARK(VS_MARK_ENDS) : : : "memory");
    return result;
}

}  // namespace verbstat::preload
