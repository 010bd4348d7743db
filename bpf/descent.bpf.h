// Following a process's descendants, whoever their parent is by the time they use a verb.
#pragma once

#include "bpf/targets.bpf.h"

SEC("raw_tp/sched_process_fork")
int on_fork(__u64* ctx) {
    struct task_struct* parent = (struct task_struct*)ctx[0];
    struct task_struct* child = (struct task_struct*)ctx[1];
    const __u32 tgid = BPF_CORE_READ(child, tgid);
    const __u32 parent_tgid = BPF_CORE_READ(parent, tgid);
    if (tgid == parent_tgid) return 0;
    if (parent_tgid == config.own_tgid ? !config.follow_own_children : !is_followed(parent)) return 0;
    const __u64 start_time = BPF_CORE_READ(child, start_time);
    if (bpf_map_update_elem(&followed, &tgid, &start_time, BPF_ANY)) lose(vs_loss_unreached_processes);
    return 0;
}

// The exit tracepoint would be too early: the kernel closes a process's files after it.
SEC("raw_tp/sched_process_free")
int on_free(__u64* ctx) {
    struct task_struct* task = (struct task_struct*)ctx[0];
    const __u32 id = BPF_CORE_READ(task, pid);
    const __u64* start_time = bpf_map_lookup_elem(&followed, &id);
    if (start_time && *start_time == BPF_CORE_READ(task, start_time)) bpf_map_delete_elem(&followed, &id);
    return 0;
}
