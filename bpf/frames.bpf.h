// Carrying a call's arguments from its entry to its return.
//
// A frame is keyed by the call's stack address, which stays the same across sleep and migration and
// differs between a task and the interrupts that arrive on top of it.
#pragma once

#include "bpf/store.bpf.h"

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(map_flags, BPF_F_MMAPABLE);
    __uint(max_entries, VS_FRAME_SETS);
    __type(key, __u32);
    __type(value, struct vs_frame_set);
} frames SEC(".maps");

// What a stub knows of a call, whichever mechanism it came through.
struct call {
    __u64 key;
    __u64 args[4];  // at a return, only fexit has them
    __u64 result;
};

struct open_frame {
    __u64* key;
    struct vs_frame* frame;
};

static __always_inline struct vs_frame_set* frame_set(__u64 key) {
    const __u32 index = vs_hash(key) % VS_FRAME_SETS;
    return bpf_map_lookup_elem(&frames, &index);
}

// Returns the way that holds the key, or VS_FRAME_WAYS.
__noinline __u32 find_way(__u64 key) {
    const struct vs_frame_set* set = frame_set(key);
    if (!set) return VS_FRAME_WAYS;
    __u32 way = 0;
    while (way < VS_FRAME_WAYS && set->keys[way] != key) way++;
    return way;
}

__noinline __u32 claim_way(__u64 key) {
    struct vs_frame_set* set = frame_set(key);
    if (!set) return VS_FRAME_WAYS;
    for (__u32 way = 0; way < VS_FRAME_WAYS; way++) {
        if (set->keys[way] != key) continue;
        // An earlier call at this address never got to its return program.
        if (set->frames[way].state == vs_frame_open) lose(vs_loss_missed_returns);
        return way;
    }
    for (__u32 way = 0; way < VS_FRAME_WAYS; way++) {
        if (!set->keys[way] && !__sync_val_compare_and_swap(&set->keys[way], 0, key)) return way;
    }
    lose(vs_loss_frames_full);
    return VS_FRAME_WAYS;
}

static __always_inline bool frame_at(__u64 key, __u64 way, struct open_frame* out) {
    struct vs_frame_set* set = frame_set(key);
    asm volatile("" : "+r"(way));  // keeps the bounds check on the register that indexes
    if (!set || way >= VS_FRAME_WAYS) return false;
    out->key = &set->keys[way];
    out->frame = &set->frames[way];
    return true;
}

static __always_inline bool find_frame(const struct call* call, struct open_frame* out) {
    return frame_at(call->key, find_way(call->key), out);
}

static __always_inline struct vs_frame* begin_frame(const struct call* call, __u32 verb) {
    struct open_frame open;
    if (!frame_at(call->key, claim_way(call->key), &open)) return NULL;
    *open.frame = (struct vs_frame){
        .args = {call->args[0], call->args[1], call->args[2]},
        .cpu = bpf_get_smp_processor_id(),
        .verb = verb,
        .state = vs_frame_open,
    };
    return open.frame;
}

static __always_inline void end_frame(const struct open_frame* open) {
    // An exchange, so that the next owner's writes cannot overtake this one's reads.
    __sync_lock_test_and_set(open->key, 0);
}
