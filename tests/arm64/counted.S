// Functions whose lengths can be read off the page. Each length includes the return instruction.
#include <asm/unistd.h>

#include "tests/arm64/spin.inc"

.macro leaf name, length
function \name
    spin (\length - 2)
    nop
    ret
end \name
.endm

leaf spin_200, 200
leaf spin_2000, 2000
leaf spin_20000, 20000
leaf spin_200000, 200000
leaf inner, 2000
leaf tail, 2000
leaf neighbours_work, 200000

// loop_first(rounds): 2,000 for each round, and 1. Every round passes the function's first instruction.
function loop_first
    spin 1998
    subs x0, x0, #1
    b.ne loop_first
    ret
end loop_first

// 2,000 of its own, and ten calls of inner: 22,000.
function outer
    stp x29, x30, [sp, #-16]!
    spin 1986
    .rept 10
    bl inner
    .endr
    nop
    ldp x29, x30, [sp], #16
    ret
end outer

// recurse(levels): 4,000 at each level, but for one fewer at the last.
function recurse
    stp x29, x30, [sp, #-16]!
    spin 3994
    subs x0, x0, #1
    b.eq 2f
    bl recurse
2:  ldp x29, x30, [sp], #16
    ret
end recurse

// 2,000 of its own, and then those of tail: 4,000.
function tail_caller
    spin 1998
    nop
    b tail
end tail_caller

// name(socket, byte): sends the byte and sleeps until one comes back. 100,000 in user mode.
.macro sleeper name
function \name
    spin 49996
    mov x10, x0
    mov x2, #1
    mov x8, #__NR_write
    svc #0
    mov x0, x10
    mov x8, #__NR_read
    svc #0
    spin 49996
    ret
end \name
.endm

sleeper sleep_beside_light
sleeper sleep_beside_heavy
