// What the kernel knows of a process's QPs and failures, for when the preload library is not there to tell.
#pragma once

#include "bpf/qp_facts.bpf.h"
#include "bpf/stubs.bpf.h"

static __noinline void keep_arguments(const struct call* call) {
    if (state.counting) begin_frame(call, vs_verb_none);
}

static __noinline void on_create_qp_return(const struct call* call) {
    struct open_frame open;
    if (!find_frame(call, &open)) return;
    if (call->result < (__u64)-MAX_ERRNO)
        record_qp(call->result, open.frame->args[2], (__u64)current_task(), false);
    end_frame(&open);
}

static __noinline void on_modify_qp_return(const struct call* call) {
    struct open_frame open;
    if (!find_frame(call, &open)) return;
    const __u64* args = open.frame->args;
    if ((int)call->result == 0) {
        record_modify(args[0], args[1], args[2]);
    } else {
        const int row = qp_row((struct ib_qp*)args[0], current_task());
        if (row != NOT_OBSERVED) record_failed_modify(args[0], args[1], args[2], row);
    }
    end_frame(&open);
}

const volatile __u64 page_size;

static __always_inline void record_pinning(struct ib_device* device, __u64 address, __u64 size) {
    enum { memlock = 8, ipc_lock = 14 };
    struct task_struct* task = current_task();
    const int row = user_row((__u64)task, BPF_CORE_READ(device, index), 0);
    struct vs_evidence* record =
        row != NOT_OBSERVED ? add_failure(vs_what(vs_kind_clue, vs_verb_reg_mr, 0) | row) : NULL;
    if (!record) return;
    const struct cred* cred = BPF_CORE_READ(task, cred);
    __u32 capabilities = 0;
    bpf_core_read(&capabilities, sizeof capabilities, &cred->cap_effective);
    // The capability counts only in the first user namespace.
    record->pinning.exempt = capabilities >> ipc_lock & 1 && BPF_CORE_READ(cred, user_ns, level) == 0;
    record->pinning.limit = BPF_CORE_READ(task, signal, rlim[memlock].rlim_cur);
    record->pinning.pinned = BPF_CORE_READ(task, mm, pinned_vm.counter) * page_size;
    record->pinning.asked = vs_pinned_bytes(address, size, page_size);
    record->known = vs_known_pinning;
}

// Regions and queue buffers alike are pinned here.
static __noinline void on_pin_return(const struct call* call) {
    enum { no_memory = 12 };
    struct open_frame open;
    if (!find_frame(call, &open)) return;
    const __u64* args = open.frame->args;
    if (call->result == -no_memory) record_pinning((struct ib_device*)args[0], args[1], args[2]);
    end_frame(&open);
}

CALL_STUBS(ib_create_qp_user, vs_verb_create_qp, keep_arguments(&call), on_create_qp_return(&call))
CALL_STUBS(ib_modify_qp_with_udata, vs_verb_modify_qp, keep_arguments(&call), on_modify_qp_return(&call))
CALL_STUBS(ib_umem_get, vs_verb_reg_mr, keep_arguments(&call), on_pin_return(&call))
