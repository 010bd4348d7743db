// The least that a uprobe pair can do. Reading requests and completions would only add to its cost.

#include <linux/types.h>

#include <bpf/bpf_helpers.h>

// Plain increments suffice: the probed process has one thread.
__u64 entries;
__u64 returns;

SEC("uprobe")
int on_entry(void) {
    entries++;
    return 0;
}

SEC("uretprobe")
int on_return(void) {
    returns++;
    return 0;
}

char LICENSE[] SEC("license") = "GPL";
