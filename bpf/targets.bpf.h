// Which processes are observed, and the rows that their counts go to.
#pragma once

#include "bpf/store.bpf.h"

// Followed processes, by the kernel's own number. The start time tells a process from a later one that
// reuses its number.
struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __uint(max_entries, 65536);
    __type(key, __u32);
    __type(value, __u64);
} followed SEC(".maps");

static __always_inline bool is_followed(struct task_struct* task) {
    const __u32 tgid = BPF_CORE_READ(task, tgid);
    const __u64* start_time = bpf_map_lookup_elem(&followed, &tgid);
    return start_time && *start_time == BPF_CORE_READ(task, group_leader, start_time);
}

static __always_inline __u32 visible_id(struct task_struct* task) {
    struct pid* pid = BPF_CORE_READ(task, thread_pid);
    if (BPF_CORE_READ(pid, level) < config.pid_level) return 0;
    struct upid* id = (struct upid*)((__u64)pid + bpf_core_field_offset(struct pid, numbers) +
                                     (__u64)config.pid_level * bpf_core_type_size(struct upid));
    return (__u64)BPF_CORE_READ(id, ns) == config.pid_namespace ? BPF_CORE_READ(id, nr) : 0;
}

enum { NOT_OBSERVED = -1 };

// The row of a task's counts on a device, or NOT_OBSERVED.
__noinline int user_row(__u64 task_address, __u32 device) {
    struct task_struct* task = (struct task_struct*)task_address;
    struct vs_row row = {.device = device, .followed = is_followed(task), .cpu = VS_NO_CPU};
    if (!row.followed && !config.machine_wide) return NOT_OBSERVED;
    // A followed process always has its own row: the loader must know whose calls another source has.
    if (!row.followed && !config.by_process) return (int)plain_row(device, false);
    struct task_struct* leader = BPF_CORE_READ(task, group_leader);
    row.pid = visible_id(leader);
    BPF_CORE_READ_STR_INTO(&row.comm, leader, comm);
    if (config.by_thread) row.tid = visible_id(task);
    if (config.by_cpu) row.cpu = bpf_get_smp_processor_id();
    return (int)listed_row(&row);
}
