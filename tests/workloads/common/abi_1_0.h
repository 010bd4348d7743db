// What little of libibverbs' first ABI a program needs to see. Its objects are not today's structures, so
// whoever mistakes one for the other reads nonsense.
#pragma once

#include <array>

struct ibv_wc;

struct OldObject;

struct OldContext {
    OldObject* device;
    std::array<void*, 7> earlier_ops;
    int (*poll_cq)(OldObject* cq, int room, ibv_wc* completions);
};
