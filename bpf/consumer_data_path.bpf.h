// The posts and polls of kernel consumers, at the driver's own functions.
//
// The kernel skips a fentry or fexit program that is already running on the CPU, which happens whenever
// an interrupt posts or polls in the middle of it. So a function gets three programs: one at entry and two
// alike at exit. An interrupt can be inside only one of them, and any two are enough to count the call:
// the first exit program to run finishes the frame, making it up if the entry was skipped, and the second
// frees it.
#pragma once

#include "bpf/consumer_walks.bpf.h"
#include "bpf/hooks.h"
#include "bpf/stubs.bpf.h"

// mlx5 serves a post on the management QP by posting again on a QP of its own, with interrupts off.
// While such a post is in progress, its task is noted here so that the inner one is not counted too.
struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, 1024);
    __type(key, __u64);
    __type(value, __u64);
} management_posts SEC(".maps");
__u64 management_posts_open;

static __always_inline bool is_inner_post(const struct call* call) {
    if (!management_posts_open) return false;
    const __u64 task = (__u64)current_task();
    const __u64* outer = bpf_map_lookup_elem(&management_posts, &task);
    // An interrupt that borrows the task runs on another stack, or at least far deeper in this one.
    enum { driver_frames = 1024 };
    return outer && *outer - call->key - 1 < driver_frames;
}

static __always_inline void begin_management_post(const struct call* call, struct vs_frame* frame) {
    const __u64 task = (__u64)current_task();
    if (bpf_map_update_elem(&management_posts, &task, &call->key, BPF_NOEXIST)) return;
    __sync_fetch_and_add(&management_posts_open, 1);
    frame->management_task = task;
}

static __always_inline void end_management_post(const struct vs_frame* frame) {
    if (frame->management_task && !bpf_map_delete_elem(&management_posts, &frame->management_task))
        __sync_fetch_and_add(&management_posts_open, -1);
}

static __always_inline bool is_post(__u32 verb) { return verb <= vs_verb_post_srq_recv; }

static __always_inline struct vs_frame* begin_data_path(const struct call* call, __u32 verb, bool on_time) {
    struct vs_frame* frame = begin_frame(call, verb);
    if (!frame) return NULL;
    // A user's queue enters the driver only to ring its doorbell; its requests are counted in user space.
    frame->state = vs_frame_ignored;
    if (verb == vs_verb_post_send || verb == vs_verb_post_recv) {
        struct ib_qp* qp = (struct ib_qp*)call->args[0];
        if (BPF_CORE_READ(qp, uobject) || is_inner_post(call)) return frame;
        const __u32 type = BPF_CORE_READ(qp, qp_type);
        if (on_time && type == IB_QPT_GSI) begin_management_post(call, frame);
        frame->carries_mads = type <= IB_QPT_GSI;
        frame->whose = KERNEL_ROW(BPF_CORE_READ(qp, device, index), CONSUMER_OF(qp));
        if (config.by_qp) frame->whose |= qp_field(qp);
    } else if (verb == vs_verb_post_srq_recv) {
        struct ib_srq* srq = (struct ib_srq*)call->args[0];
        if (BPF_CORE_READ(srq, uobject)) return frame;
        frame->whose = KERNEL_ROW(BPF_CORE_READ(srq, device, index), CONSUMER_OF(srq));
    } else {
        struct ib_cq* cq = (struct ib_cq*)call->args[0];
        if (BPF_CORE_READ(cq, uobject)) return frame;
        frame->whose = KERNEL_ROW(BPF_CORE_READ(cq, device, index), BPF_CORE_READ(cq, res.kern_name));
    }
    frame->state = vs_frame_open;
    // Requests are counted before the driver has them: once it does, a completion may recycle them.
    if (is_post(verb)) frame->requests = count_chain(frame, verb, call->args[1], 1);
    if (on_time && is_sampled()) frame->start_ns = bpf_ktime_get_ns();
    return frame;
}

static __always_inline void finish_data_path(const struct vs_frame* frame, __u32 verb, int result) {
    if (frame->state != vs_frame_open) return;
    if (frame->start_ns) add_time(vs_key_row(frame->whose), verb, frame->start_ns);
    end_management_post(frame);
    add(vs_what(vs_kind_calls, verb, 0) | frame->whose, 1, verb == vs_verb_poll_cq && result == 0);
    // A MAD that was posted is counted when it completes.
    if (frame->carries_mads && (verb == vs_verb_post_recv || result != 0)) {
        const __u32 what = verb == vs_verb_post_recv ? vs_mad_buffer : vs_mad_send;
        add(vs_what(vs_kind_mad, what, vs_status(result > 0 ? -result : result)) | vs_key_row(frame->whose),
            1, 0);
    }
    if (result == 0) return;
    if (!is_post(verb) && result > 0) {  // completions, or req_notify_cq's hint that some were missed
        if (verb == vs_verb_poll_cq) count_completions(frame, result);
        return;
    }
    __u64 whose = frame->whose;
    __u32 refused = 0;
    if (is_post(verb)) {
        // Take back what the driver refused: everything, unless it says where it stopped.
        __u64 bad_wr = 0;
        bpf_probe_read_kernel(&bad_wr, sizeof bad_wr, (void*)frame->args[2]);
        refused = count_chain(frame, verb, first_refused(frame->args[1], bad_wr), -1);
        if (verb != vs_verb_post_srq_recv) whose |= qp_field((struct ib_qp*)frame->args[0]);
    }
    add_failed_post(whose, verb, result < 0 ? -result : result, frame->requests, refused);
}

static __noinline void on_data_entry(const struct call* call, __u32 verb) {
    if (state.counting) begin_data_path(call, verb, true);
}

static __noinline void on_data_kretprobe(const struct call* call, __u32 verb) {
    struct open_frame open;
    if (!find_frame(call, &open)) return;
    finish_data_path(open.frame, verb, (int)call->result);
    end_frame(&open);
}

static __noinline void on_data_fexit(const struct call* call, __u32 verb) {
    struct open_frame open;
    if (!find_frame(call, &open)) {
        if (!state.counting || !begin_data_path(call, verb, false) || !find_frame(call, &open)) return;
        __sync_fetch_and_add(&state.rescued, 1);
    }
    if (open.frame->state == vs_frame_done) {
        end_frame(&open);
        return;
    }
    finish_data_path(open.frame, verb, (int)call->result);
    open.frame->state = vs_frame_done;
}

#define DRIVER_STUBS(op)                                                              \
    ENTRY_STUBS(driver_##op, vs_verb_##op, on_data_entry(&call, vs_verb_##op))        \
    FEXIT_STUB(driver_##op##_fexit, vs_verb_##op, on_data_fexit(&call, vs_verb_##op)) \
    FEXIT_STUB(driver_##op##_twin, vs_verb_##op, on_data_fexit(&call, vs_verb_##op))  \
    KRETPROBE_STUB(driver_##op##_kretprobe, vs_verb_##op, on_data_kretprobe(&call, vs_verb_##op))

VS_DRIVER_OPS(DRIVER_STUBS)
