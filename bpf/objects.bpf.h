// The table of live objects, which credits each one's end to its creator.
#pragma once

#include "bpf/targets.bpf.h"

struct object {
    __u64 bytes;
    __u64 exec_id;  // of the creator, whose objects are reaped when it runs another program
    __u32 tgid;
    __u16 row;
    __u16 type;
    __u32 cpu;
};

// Keyed by kernel address. The loader sets the size.
struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __type(key, __u64);
    __type(value, struct object);
} objects SEC(".maps");

__noinline int object_created(__u64 address, __u32 type, __u32 row, __u64 bytes, __u64 creator_address) {
    struct task_struct* creator = (struct task_struct*)creator_address;
    const struct object object = {
        .bytes = bytes,
        .exec_id = BPF_CORE_READ(creator, self_exec_id),
        .tgid = BPF_CORE_READ(creator, tgid),
        .row = row,
        .type = type,
        .cpu = bpf_get_smp_processor_id(),
    };
    __u32 life = vs_life_created;
    if (bpf_map_update_elem(&objects, &address, &object, BPF_ANY)) {
        lose(vs_loss_objects_full);
        life |= vs_life_untracked;
    }
    add_on_cpu(vs_what(vs_kind_object, type, life) | row, 1, bytes, object.cpu);
    return 0;
}

// Takes an object out of the table before the kernel frees it: afterwards another may have its address.
static __always_inline bool take_object(__u64 address, struct object* out) {
    const struct object* known = bpf_map_lookup_elem(&objects, &address);
    if (!known) return false;
    *out = *known;
    bpf_map_delete_elem(&objects, &address);
    return true;
}

static __always_inline void count_end(const struct object* object, __u32 life) {
    add_on_cpu(vs_what(vs_kind_object, object->type, life) | object->row, 1, object->bytes, object->cpu);
}

// A destroy can fail, so the object waits in the call's frame until the result is known.
static __always_inline void begin_destroy(struct vs_frame* frame, __u64 address, __u32 type, int row,
                                          __u32 life) {
    struct object object = {.row = row, .type = type, .cpu = frame->cpu};
    if (!take_object(address, &object)) {
        // Without a creator on record, it can be credited only to the whole machine or to the caller.
        if (row == NOT_OBSERVED || (!config.machine_wide && !state.lost[vs_loss_objects_full])) return;
        life |= vs_life_untracked;
    }
    frame->args[0] = address;
    frame->doomed_key = vs_what(vs_kind_object, object.type, life) | object.row;
    frame->doomed_bytes = object.bytes;
    frame->cpu = object.cpu;
}

static __always_inline void end_destroy(const struct vs_frame* frame, bool destroyed) {
    const __u64 key = frame->doomed_key;
    if (!key) return;
    if (destroyed) {
        add_on_cpu(key, 1, frame->doomed_bytes, frame->cpu);
    } else if (!(vs_key_b(key) & vs_life_untracked)) {
        const struct object object = {
            .bytes = frame->doomed_bytes, .row = vs_key_row(key), .type = vs_key_a(key), .cpu = frame->cpu};
        if (bpf_map_update_elem(&objects, &frame->args[0], &object, BPF_ANY)) lose(vs_loss_objects_full);
    }
}
