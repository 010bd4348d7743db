// User-space control verbs, as the commands that reach the kernel by write() or ioctl().
#pragma once

#include <asm-generic/errno.h>
#include <rdma/ib_user_ioctl_cmds.h>

#include "bpf/control.bpf.h"
#include "bpf/user_objects.bpf.h"

// The start of the user ABI's ib_uverbs_ioctl_hdr, and its ib_uverbs_attr.
struct ioctl_header {
    __u16 length, object, method, attributes;
    __u64 rest[2];
};
struct ioctl_attribute {
    __u16 id, length, flags, reserved;
    __u64 data;
};

// In place of a verb: a post, poll or req_notify_cq, which software devices send to the kernel.
enum { DOORBELL = vs_verb_count };

static __always_inline __u32 write_verb(__u32 command) {
    __u64 number = command & 0xff;  // the high bits mark the extended form of the same command
    asm volatile("" : "+r"(number));
    const __u32 verb = number < VS_WRITE_COMMANDS ? uverbs.write_verbs[number] : vs_verb_none;
    return verb != vs_verb_none ? verb : DOORBELL;
}

__noinline __u32 ioctl_verb(__u64 address) {
    struct ioctl_header header;
    if (bpf_probe_read_user(&header, sizeof header, (void*)address)) return vs_verb_none;
    if (header.object == UVERBS_OBJECT_DEVICE && header.method == UVERBS_METHOD_INVOKE_WRITE) {
        enum { most_attributes = 5 };  // the command, and input and output for the core and the driver
        for (__u32 i = 0; i < most_attributes && i < header.attributes; i++) {
            struct ioctl_attribute attribute;
            bpf_probe_read_user(&attribute, sizeof attribute,
                                (void*)(address + sizeof header + i * sizeof attribute));
            if (attribute.id == UVERBS_ATTR_WRITE_CMD) return write_verb(attribute.data);
        }
        return vs_verb_none;
    }
    __u64 index = (__u64)header.object * VS_IOCTL_METHODS + header.method;
    asm volatile("" : "+r"(index));
    if (header.method >= VS_IOCTL_METHODS || index >= sizeof uverbs.ioctl_verbs) return vs_verb_none;
    return uverbs.ioctl_verbs[index];
}

// A doorbell's row is kept. Such a command needs a context, and each new one drops what was kept.
static __always_inline int command_row(struct file* file, bool doorbell) {
    struct thread* thread = doorbell ? this_thread(BPF_LOCAL_STORAGE_GET_F_CREATE) : NULL;
    if (thread && is_kept(&thread->of_doorbells, (__u64)file)) return thread->of_doorbells.row;
    struct ib_uverbs_file* uverbs_file = BPF_CORE_READ(file, private_data);
    struct ib_device* device = BPF_CORE_READ(uverbs_file, device, ib_dev);
    if (!device) return NOT_OBSERVED;  // it was unplugged
    if (!thread) return user_row((__u64)current_task(), BPF_CORE_READ(device, index), 0);
    keep_row(&thread->of_doorbells, (__u64)file, BPF_CORE_READ(device, index));
    return thread->of_doorbells.row;
}

static __always_inline void begin_command(const struct call* call, __u32 verb) {
    if (!state.counting_calls) return;
    const int row = command_row((struct file*)as_number(call->args[0]), verb == DOORBELL);
    if (row == NOT_OBSERVED) return;
    add(vs_what(vs_kind_command, 0, 0) | row, 1, 0);
    // A verb that a uprobe counts is not counted again by the commands that it sends.
    if (verb != vs_verb_none && verb != DOORBELL && !is_inside_probed_verb()) begin_control(call, verb, row);
}

static __noinline void on_ioctl(const struct call* call) { begin_command(call, ioctl_verb(call->args[2])); }

static __noinline void on_write(const struct call* call) {
    __u32 command;
    if (!bpf_probe_read_user(&command, sizeof command, (void*)call->args[1]))
        begin_command(call, write_verb(command));
}

static __noinline void on_command_return(const struct call* call) {
    struct open_frame open;
    if (!find_frame(call, &open)) return;
    const __u32 error = (int)call->result < 0 ? -(int)call->result : 0;
    // libibverbs learns what the kernel supports by trying: a method it will repeat as a write(), and a
    // device query with no room for the answer. Neither is a call of the program's.
    const bool trial =
        error == EPROTONOSUPPORT || (error == ENOSPC && open.frame->verb == vs_verb_query_device);
    if (!trial) count_control(open.frame, error);
    end_frame(&open);
}

CALL_STUBS(ib_uverbs_ioctl, vs_verb_none, on_ioctl(&call), on_command_return(&call))
CALL_STUBS(ib_uverbs_write, vs_verb_none, on_write(&call), on_command_return(&call))
