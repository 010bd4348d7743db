// The control verbs of kernel consumers, and the objects they make.
#pragma once

#include "bpf/control.bpf.h"
#include "bpf/hooks.h"
#include "bpf/objects.bpf.h"
#include "bpf/stubs.bpf.h"

static __noinline void on_create_entry(const struct call* call, __u32 verb, struct ib_device* device) {
    // One function makes SRQs for both origins, and is given a user object for the other one.
    if (!state.counting || (verb == vs_verb_create_srq && call->args[2])) return;
    begin_control(call, verb, kernel_row(device));
}

static __noinline void on_create_return(const struct call* call, __u32 type) {
    struct open_frame open;
    if (!find_frame(call, &open)) return;
    const bool failed = call->result >= (__u64)-MAX_ERRNO;
    count_control(open.frame, failed ? -call->result : 0);
    if (!failed) object_created(call->result, type, open.frame->whose, 0, 0);
    end_frame(&open);
}

static __noinline void on_use_entry(const struct call* call, __u32 verb, __u32 type, struct ib_device* device,
                                    const void* uobject) {
    if (!state.counting || uobject) return;
    const __u32 row = kernel_row(device);
    struct vs_frame* frame = begin_control(call, verb, row);
    if (frame && type != vs_object_none)
        begin_destroy(frame, call->args[0], type, (int)row, vs_life_destroyed);
}

static __noinline void on_use_return(const struct call* call) {
    struct open_frame open;
    if (!find_frame(call, &open)) return;
    const int result = open.frame->verb == vs_verb_free_cq ? 0 : (int)call->result;  // it returns nothing
    count_control(open.frame, -result);
    end_destroy(open.frame, result == 0);
    end_frame(&open);
}

// A function, because CO-RE would try to relocate a field of ours that stood inside BPF_CORE_READ.
static __always_inline __u64 first_argument(const struct call* call) { return call->args[0]; }

#define FIRST_ARGUMENT(type) ((struct type*)first_argument(&call))
#define DEVICE_OF_ib_device FIRST_ARGUMENT(ib_device)
#define DEVICE_OF_ib_pd BPF_CORE_READ(FIRST_ARGUMENT(ib_pd), device)

#define CREATE_STUBS(function, verb, object, type)                                                 \
    CALL_STUBS(function, vs_verb_##verb, on_create_entry(&call, vs_verb_##verb, DEVICE_OF_##type), \
               on_create_return(&call, vs_object_##object))

#define USE_STUBS(function, verb, object, type)                                                              \
    CALL_STUBS(                                                                                              \
        function, vs_verb_##verb,                                                                            \
        on_use_entry(&call, vs_verb_##verb, vs_object_##object, BPF_CORE_READ(FIRST_ARGUMENT(type), device), \
                     BPF_CORE_READ(FIRST_ARGUMENT(type), uobject)),                                          \
        on_use_return(&call))

VS_KERNEL_CREATES(CREATE_STUBS)
VS_KERNEL_USES(USE_STUBS)
