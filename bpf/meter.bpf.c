// Time and events inside functions and verbs, and the events of whole targets.
#include "bpf/descent.bpf.h"
#include "bpf/function_probes.bpf.h"
#include "bpf/totals.bpf.h"

char LICENSE[] SEC("license") = "GPL";

SEC("vs_tracepoint")
int on_switch(__u64* ctx) {
    switch_contexts((struct task_struct*)ctx[1], (struct task_struct*)ctx[2]);
    return 0;
}

// Until its exec, the command's process runs verbstat's own code.
SEC("raw_tp/sched_process_exec")
int on_exec(void* ctx) {
    struct task_struct* task = current_task();
    if (BPF_CORE_READ(task, real_parent, tgid) != config.own_tgid) return 0;
    if (follow(&followed, task)) lose(vs_loss_unreached_processes);
    return 0;
}
