// The layout of the BPF maps that the loader maps into its memory and reads without a system call.
#pragma once

#include "bpf/cells.h"

// The cell array is one bank for each CPU, then a shared region. Keys of a plain row go to the bank of
// the CPU that counts. Keys with a QP or a listed row, whose number has no bound, go to the shared region.
enum { VS_BANK_CELLS = 4096 };

// A plain row is spelled out in the key: the device's index and the origin. A listed row is an index into
// the row array. When that is full, counts fall back to the plain row, so totals stay exact.
enum { VS_ROW_DEVICE = 0x3fff, VS_ROW_KERNEL = 0x4000, VS_ROW_LISTED = 0x8000, VS_MAX_ROWS = 0x8000 };

enum { VS_NO_CPU = 0xffff };

struct vs_row {
    __u32 device;
    __u8 kernel;    // the origin
    __u8 followed;  // the process is a target by name or by descent
    __u16 cpu;
    __u32 pid;  // in verbstat's PID namespace; 0 for the kernel and for processes outside it
    __u32 tid;
    char comm[16];
};
VS_ASSERT_SIZE(struct vs_row, 32);

struct vs_store_config {
    __u32 banks;
    __u32 shared_cells;  // a power of two
    __u32 max_rows;
    __u32 max_chain;
    __u32 pid_level;  // of verbstat's PID namespace
    __u32 own_tgid;   // verbstat itself, as the kernel numbers it
    __u64 pid_namespace;
    __u8 machine_wide;
    __u8 follow_own_children;
    __u8 by_process;
    __u8 by_thread;
    __u8 by_cpu;
};

struct vs_store_state {
    __u64 lost[vs_loss_count];
    __u64 rescued;   // calls whose entry program was skipped and whose exit program stood in
    __u64 overflow;  // counts that fell back to a plain row
    __u32 rows_used;
    __u32 counting;  // set once every probe is on, so that no count starts before another
};

// A call in progress, found again at its return by the address of its stack frame.
enum vs_frame_state { vs_frame_open, vs_frame_ignored, vs_frame_done };

struct vs_frame {
    __u64 args[3];
    __u64 whose;
    __u64 start_ns;  // 0 unless the call is timed
    __u32 cpu;
    __u16 verb;
    __u16 state;
    union {
        __u64 doomed_key;       // what to count if this destroy succeeds
        __u64 management_task;  // who is posting on the management QP
    };
    __u64 doomed_bytes;
};

enum { VS_FRAME_WAYS = 8, VS_FRAME_SETS = 2048 };

struct vs_frame_set {
    __u64 keys[VS_FRAME_WAYS];
    struct vs_frame frames[VS_FRAME_WAYS];
};
VS_ASSERT_SIZE(struct vs_frame_set, 576);
