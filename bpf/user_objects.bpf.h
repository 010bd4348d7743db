// The life of user-space objects. Every one passes through the same two functions of ib_uverbs, except
// contexts and connection ids, which the kernel's resource tracker sees.
#pragma once

#include "bpf/hooks.h"
#include "bpf/objects.bpf.h"
#include "bpf/stubs.bpf.h"

const volatile struct vs_uverbs_tables uverbs;

static __always_inline __u32 uobject_type(struct ib_uobject* uobject) {
    __u64 id = BPF_CORE_READ(uobject, uapi_object, id);
    asm volatile("" : "+r"(id));
    return id < VS_IOCTL_OBJECTS ? uverbs.objects[id] : vs_object_none;
}

static __always_inline int uobject_row(struct ib_uobject* uobject) {
    return user_row((__u64)current_task(), BPF_CORE_READ(uobject, context, device, index));
}

static __noinline void on_commit(const struct call* call) {
    struct ib_uobject* uobject = (struct ib_uobject*)call->args[0];
    const __u32 type = uobject_type(uobject);
    if (!state.counting || type == vs_object_none) return;
    const int row = uobject_row(uobject);
    if (row == NOT_OBSERVED) return;
    struct ib_mr* mr = BPF_CORE_READ(uobject, object);
    const __u64 bytes = type == vs_object_mr ? BPF_CORE_READ(mr, length) : 0;
    object_created((__u64)uobject, type, row, bytes, (__u64)current_task());
}

static __noinline void on_destroy_entry(const struct call* call) {
    struct ib_uobject* uobject = (struct ib_uobject*)call->args[0];
    const __u32 reason = call->args[1];
    const __u32 type = uobject_type(uobject);
    // An abort undoes a creation that failed, and so was never committed.
    if (!state.counting || type == vs_object_none ||
        reason == bpf_core_enum_value(enum rdma_remove_reason, RDMA_REMOVE_ABORT))
        return;
    struct vs_frame* frame = begin_frame(call, vs_verb_none);
    if (!frame) return;
    const bool asked = reason == bpf_core_enum_value(enum rdma_remove_reason, RDMA_REMOVE_DESTROY);
    begin_destroy(frame, (__u64)uobject, type, uobject_row(uobject),
                  asked ? vs_life_destroyed : vs_life_reaped);
}

static __noinline void on_destroy_return(const struct call* call) {
    struct open_frame open;
    if (!find_frame(call, &open)) return;
    end_destroy(open.frame, (int)call->result == 0);
    end_frame(&open);
}

struct tracked {
    __u32 type;
    int row;
    struct task_struct* owner;
};

static __always_inline bool read_tracked(struct rdma_restrack_entry* entry, struct tracked* out) {
    const __u32 type = BPF_CORE_READ(entry, type);
    struct ib_device* device;
    if (type == bpf_core_enum_value(enum rdma_restrack_type, RDMA_RESTRACK_CTX)) {
        struct ib_ucontext* context = CONTAINER(entry, struct ib_ucontext, res);
        out->type = vs_object_ctx;
        device = BPF_CORE_READ(context, device);
    } else if (type == bpf_core_enum_value(enum rdma_restrack_type, RDMA_RESTRACK_CM_ID)) {
        struct rdma_id_private* id = CONTAINER(entry, struct rdma_id_private, res);
        out->type = vs_object_cm_id;
        device = BPF_CORE_READ(id, id.device);
    } else {
        return false;
    }
    // A kernel worker makes the id of an incoming connection, on behalf of the listener's task.
    out->owner = BPF_CORE_READ(entry, task);
    if (BPF_CORE_READ(entry, user)) {
        out->row = user_row((__u64)out->owner, BPF_CORE_READ(device, index));
    } else {
        out->row = config.machine_wide ? (int)kernel_row(device) : NOT_OBSERVED;
    }
    return true;
}

static __noinline void on_track(const struct call* call) {
    struct tracked tracked;
    if (!state.counting || !read_tracked((struct rdma_restrack_entry*)call->args[0], &tracked)) return;
    if (tracked.row == NOT_OBSERVED) return;
    object_created(call->args[0], tracked.type, tracked.row, 0, (__u64)tracked.owner);
}

// Closing the file is how a context ends either way, so who closes it tells a clean end from a reaping.
static __always_inline bool is_reaping(const struct object* object) {
    struct task_struct* task = current_task();
    if (BPF_CORE_READ(task, flags) & (PF_EXITING | PF_KTHREAD)) return true;
    return BPF_CORE_READ(task, tgid) == object->tgid && BPF_CORE_READ(task, self_exec_id) != object->exec_id;
}

static __noinline void on_untrack(const struct call* call) {
    struct rdma_restrack_entry* entry = (struct rdma_restrack_entry*)call->args[0];
    struct tracked tracked;
    // A connection id that never got a device was never tracked.
    if (!state.counting || !BPF_CORE_READ(entry, valid) || !read_tracked(entry, &tracked)) return;
    struct object object = {.row = tracked.row, .type = tracked.type, .cpu = bpf_get_smp_processor_id()};
    __u32 untracked = 0;
    if (!take_object((__u64)entry, &object)) {
        if (tracked.row == NOT_OBSERVED) return;
        untracked = vs_life_untracked;
    }
    const bool reaped = BPF_CORE_READ(entry, user) && is_reaping(&object);
    count_end(&object, (reaped ? vs_life_reaped : vs_life_destroyed) | untracked);
}

ENTRY_STUBS(rdma_alloc_commit_uobject, 0, on_commit(&call))
CALL_STUBS(uverbs_destroy_uobject, vs_verb_none, on_destroy_entry(&call), on_destroy_return(&call))
ENTRY_STUBS(rdma_restrack_add, 0, on_track(&call))
ENTRY_STUBS(rdma_restrack_del, 0, on_untrack(&call))
