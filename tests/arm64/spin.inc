// Executes exactly `length` instructions, an even number from 4 up. It overwrites x9 and the flags.
.macro spin length
    movz x9, #((\length - 2) / 2) & 0xffff
    movk x9, #((\length - 2) / 2) >> 16, lsl #16
1:  subs x9, x9, #1
    b.ne 1b
.endm

.macro function name
    .text
    .globl \name
    .type \name, %function
    .p2align 4
\name:
.endm

.macro end name
    .size \name, . - \name
.endm

.section .note.GNU-stack, "", %progbits
