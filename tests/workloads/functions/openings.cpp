// x86-64 functions whose first instruction is a trap for a tracer; see steps.h. Every result is checked.

#include <bit>

#include "functions/steps.h"

asm(R"(
    .pushsection .text
    .macro function name
    .globl \name
    .type \name, @function
\name:
    .endm

    # A probe on the first instruction fires on each turn of the loop.
    function open_with_loop
    dec %rdi
    jg open_with_loop
    mov %rdi, %rax
    ret
    .size open_with_loop, . - open_with_loop

    # vpor has the opcode of a short jump, and a kernel that overlooks the VEX prefix emulates it as one.
    function open_with_avx
    vpor %xmm1, %xmm0, %xmm0
    movq %xmm0, %rax
    ret
    .size open_with_avx, . - open_with_avx

    # The kernel refuses to probe an instruction with this prefix.
    function open_with_lock
    lock incq (%rdi)
    mov (%rdi), %rax
    ret
    .size open_with_lock, . - open_with_lock

    # Its entry is its return.
    function open_with_return
    ret
    .size open_with_return, . - open_with_return
    .popsection
)");

extern "C" {
long open_with_loop(long turns);
long open_with_avx(double, double);
long open_with_lock(long* counter);
void open_with_return();
}

int main(int argc, char** argv) {
    return run_steps(
        argc, argv,
        {{"open_with_loop", [](long turns) { require(open_with_loop(turns) == 0, "looping"); }},
         {"open_with_avx",
          [](long) {
              require(open_with_avx(std::bit_cast<double>(5L), std::bit_cast<double>(8L)) == 13, "vpor");
          }},
         {"open_with_lock", [](long count) { require(open_with_lock(&count) == 1, "incrementing"); }},
         {"open_with_return", [](long) { open_with_return(); }}});
}
