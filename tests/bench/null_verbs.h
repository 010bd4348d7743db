// A null CQ whose cq_context is one of these always holds a completion. Any other is always empty.
#pragma once

#include <cstdint>

// The numbers of the QPs whose completions come in turn.
struct NullTurns {
    uint32_t first;
    uint32_t end;
    uint32_t next;
};
