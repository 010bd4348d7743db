// Adding to cells, and finding the row that a count belongs to.
#pragma once

#include "bpf/kernel_types.bpf.h"
#include "bpf/store.h"

const volatile struct vs_store_config config;
struct vs_store_state state;

// The loader sets the sizes of these maps.
struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(map_flags, BPF_F_MMAPABLE);
    __type(key, __u32);
    __type(value, struct vs_cell);
} cells SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(map_flags, BPF_F_MMAPABLE);
    __type(key, __u32);
    __type(value, struct vs_row);
} rows SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __type(key, struct vs_row);
    __type(value, __u32);
} row_index SEC(".maps");

static __always_inline void lose(enum vs_loss cause) { __sync_fetch_and_add(&state.lost[cause], 1); }

static __always_inline __u32 plain_row(__u32 device, bool kernel) {
    return (device & VS_ROW_DEVICE) | (kernel ? VS_ROW_KERNEL : 0);
}

// Functions that are not static are verified once for a program, however many callers they have.
__noinline int add_in_region(__u64 key, __u64 count, __u64 sum, __u32 first, __u32 size) {
    enum { probes = 24 };
    const __u32 home = vs_hash(key);
#pragma nounroll
    for (__u32 i = 0; i < probes; i++) {
        const __u32 index = first + ((home + i) & (size - 1));
        struct vs_cell* cell = bpf_map_lookup_elem(&cells, &index);
        if (!cell) break;
        __u64 found = cell->key;
        if (!found) found = __sync_val_compare_and_swap(&cell->key, 0, key);
        if (found && found != key) continue;
        // A bank belongs to one CPU, but an interrupt may count in the middle of another program.
        __sync_fetch_and_add(&cell->count, count);
        if (sum) __sync_fetch_and_add(&cell->sum, sum);
        return 1;
    }
    return 0;
}

__noinline int add_on_cpu(__u64 key, __u64 count, __u64 sum, __u32 cpu) {
    __u32 row = vs_key_row(key);
    if (row & VS_ROW_LISTED || vs_key_qp(key)) {
        if (add_in_region(key, count, sum, config.banks * VS_BANK_CELLS, config.shared_cells)) return 0;
        if (row & VS_ROW_LISTED) {
            const __u32 index = row & ~VS_ROW_LISTED;
            const struct vs_row* listed = bpf_map_lookup_elem(&rows, &index);
            if (listed) row = plain_row(listed->device, listed->kernel);
        }
        key = vs_key_what(key) | vs_whose(row, vs_key_qp(key) ? VS_QP_OTHER : VS_QP_NONE);
        __sync_fetch_and_add(&state.overflow, 1);
    }
    if (!add_in_region(key, count, sum, cpu * VS_BANK_CELLS, VS_BANK_CELLS)) lose(vs_loss_cells_full);
    return 0;
}

static __always_inline void add(__u64 key, __u64 count, __u64 sum) {
    add_on_cpu(key, count, sum, bpf_get_smp_processor_id());
}

__noinline int add_time(__u64 whose, __u32 verb, __u64 start_ns) {
    const __u64 ns = bpf_ktime_get_ns() - start_ns;
    add(vs_what(vs_kind_call_ns, verb, vs_bucket(ns)) | whose, 1, ns);
    return 0;
}

static __always_inline __u32 listed_row(const struct vs_row* row) {
    const __u32* known = bpf_map_lookup_elem(&row_index, row);
    if (known) return *known | VS_ROW_LISTED;
    if (state.rows_used < config.max_rows) {
        const __u32 index = __sync_fetch_and_add(&state.rows_used, 1);
        struct vs_row* slot = bpf_map_lookup_elem(&rows, &index);
        if (slot) {
            // If another CPU lists the same row first, there are two; the loader adds them up.
            *slot = *row;
            bpf_map_update_elem(&row_index, row, &index, BPF_NOEXIST);
            return index | VS_ROW_LISTED;
        }
    }
    __sync_fetch_and_add(&state.overflow, 1);
    return plain_row(row->device, row->kernel);
}

static __always_inline __u32 kernel_row(struct ib_device* device) {
    return plain_row(BPF_CORE_READ(device, index), true);
}
