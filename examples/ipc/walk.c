// Two functions that run the same instructions, one in the order that caches like and one at random.

#include <stdio.h>
#include <stdlib.h>

// 64 MiB a table, which is more than most caches hold.
enum { CELLS = 1 << 24, STEPS = 1 << 16, ROUNDS = 20 };

// Each cell holds the index of the next, so a load cannot start until the one before has ended.
static inline __attribute__((always_inline)) unsigned follow(const unsigned* table, unsigned at) {
    for (int step = 0; step < STEPS; ++step) at = table[at];
    return at;
}

// noipa keeps GCC from inlining the two, or merging them into one.
__attribute__((noipa)) unsigned walk_in_order(const unsigned* table, unsigned at) {
    return follow(table, at);
}
__attribute__((noipa)) unsigned walk_at_random(const unsigned* table, unsigned at) {
    return follow(table, at);
}

// The table is one cycle through every cell if the multiplier is 1 more than a multiple of 4.
__attribute__((noipa)) unsigned* make_table(unsigned multiplier) {
    unsigned* table = malloc(CELLS * sizeof *table);
    if (!table) abort();
    for (unsigned cell = 0; cell < CELLS; ++cell) table[cell] = (cell * multiplier + 1) % CELLS;
    return table;
}

int main(void) {
    unsigned *ordered = make_table(1), *shuffled = make_table(1664525);
    unsigned near = 0, far = 0;
    for (int round = 0; round < ROUNDS; ++round) {
        near = walk_in_order(ordered, near);
        far = walk_at_random(shuffled, far);
    }
    printf("ended at %u and %u\n", near, far);
    free(ordered);
    free(shuffled);
}
