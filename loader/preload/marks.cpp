#include "loader/preload/marks.h"

#include "loader/preload/system.h"

// A jump is the cheapest instruction to probe: every kernel emulates it.
#ifdef __x86_64__
#define VS_MARK(name) ".globl " name "\n.type " name ", @function\n" name ": jmp 1f\n1:"
#define VS_RESULT_REGISTER "rax"
#else
#define VS_MARK(name) ".globl " name "\n.type " name ", %%function\n" name ": b 1f\n1:"
#define VS_RESULT_REGISTER "x0"
#endif

namespace verbstat::preload {

bool marking;

namespace {

[[gnu::constructor]] void look_for_request(int /*count*/, char** /*arguments*/, char** environment) {
    marking = early_variable(environment, VS_MARKS_VARIABLE "=") != nullptr;
}

}  // namespace

// There must be just one copy of each mark.
#if __has_attribute(noipa)
[[gnu::noipa]]
#endif
uintptr_t
call_marked(const vs_mark& mark, void* function, uintptr_t a, uintptr_t b, uintptr_t c, uintptr_t d,
            uintptr_t e, uintptr_t f, uintptr_t g) {
    using Function =
        uintptr_t (*)(uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t);
    register const vs_mark* shown asm(VS_RESULT_REGISTER) = &mark;
    asm volatile(VS_MARK(VS_MARK_BEGINS) : : "r"(shown) : "memory");
    const uintptr_t result = reinterpret_cast<Function>(function)(a, b, c, d, e, f, g);
    asm volatile(VS_MARK(VS_MARK_ENDS) : : : "memory");
    return result;
}

}  // namespace verbstat::preload
