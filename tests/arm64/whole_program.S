// A process that executes 2,000,003 instructions in user mode, having no loader and no libc.
#include <asm/unistd.h>

#include "tests/arm64/spin.inc"

function _start
    spin 2000000
    mov x0, #0
    mov x8, #__NR_exit
    svc #0
end _start
