// Walking a kernel consumer's request chains and completion arrays.
#pragma once

#include "bpf/store.bpf.h"

enum { MOST_SGES = 1024 };

struct sge_walk {
    __u64 list;
    __u64 bytes;
};

static long add_sge(__u32 index, struct sge_walk* walk) {
    struct ib_sge* sge = (struct ib_sge*)(walk->list + (__u64)index * bpf_core_type_size(struct ib_sge));
    walk->bytes += BPF_CORE_READ(sge, length);
    return 0;
}

__noinline __u64 list_bytes(__u64 list, int length) {
    if (length <= 0) return 0;
    if (length == 1) return BPF_CORE_READ((struct ib_sge*)list, length);
    struct sge_walk walk = {.list = list};
    if (length > MOST_SGES) {
        lose(vs_loss_cut_chains);
        length = MOST_SGES;
    }
    bpf_loop(length, add_sge, &walk, 0);
    return walk.bytes;
}

// Each adds `sign` requests, 1 or -1, and returns the next in the chain.
__noinline __u64 count_send(__u64 address, __u64 whose, __u64 sign, __u32 cpu) {
    struct ib_send_wr* wr = (struct ib_send_wr*)address;
    const __u32 opcode = BPF_CORE_READ(wr, opcode);
    const __u64 bytes = vs_opcode_has_payload(opcode)
                            ? list_bytes((__u64)BPF_CORE_READ(wr, sg_list), BPF_CORE_READ(wr, num_sge))
                            : 0;
    const __u32 signaled = BPF_CORE_READ(wr, send_flags) & IB_SEND_SIGNALED ? VS_SIGNALED : 0;
    add_on_cpu(vs_what(vs_kind_send, (opcode & 0xff) | signaled, vs_bucket(bytes)) | whose, sign,
               sign * bytes, cpu);
    return (__u64)BPF_CORE_READ(wr, next);
}

__noinline __u64 count_recv(__u64 address, __u64 whose, __u64 sign, __u32 cpu, __u32 verb) {
    struct ib_recv_wr* wr = (struct ib_recv_wr*)address;
    const __u64 bytes = list_bytes((__u64)BPF_CORE_READ(wr, sg_list), BPF_CORE_READ(wr, num_sge));
    add_on_cpu(vs_what(vs_kind_recv, verb, 0) | whose, sign, sign * bytes, cpu);
    return (__u64)BPF_CORE_READ(wr, next);
}

struct chain_walk {
    __u64 wr;
    __u64 whose;
    __u64 sign;
    __u32 cpu;
    __u32 verb;
};

static long count_request(__u32 index, struct chain_walk* walk) {
    walk->wr = walk->verb == vs_verb_post_send
                   ? count_send(walk->wr, walk->whose, walk->sign, walk->cpu)
                   : count_recv(walk->wr, walk->whose, walk->sign, walk->cpu, walk->verb);
    return !walk->wr;
}

static __always_inline void count_chain(const struct vs_frame* frame, __u32 verb, __u64 wr, __s64 sign) {
    if (!wr) return;
    struct chain_walk walk = {.wr = wr, .whose = frame->whose, .sign = sign, .cpu = frame->cpu, .verb = verb};
    bpf_loop(config.max_chain, count_request, &walk, 0);
    if (walk.wr) lose(vs_loss_cut_chains);
}

struct chain_search {
    __u64 wr;
    __u64 wanted;
};

static long step_towards(__u32 index, struct chain_search* search) {
    if (!search->wr || search->wr == search->wanted) return 1;
    // Both kinds of request begin with their link.
    bpf_probe_read_kernel(&search->wr, sizeof search->wr, (void*)search->wr);
    return 0;
}

// Where the counted part of a failed chain stops being posted. A driver may leave `*bad_wr` unset.
__noinline __u64 first_refused(__u64 chain, __u64 bad_wr) {
    struct chain_search search = {.wr = chain, .wanted = bad_wr};
    bpf_loop(config.max_chain, step_towards, &search, 0);
    if (!search.wr) return chain;
    return search.wr == bad_wr ? bad_wr : 0;
}

__noinline int count_completion(__u64 address, __u64 whose) {
    struct ib_wc* wc = (struct ib_wc*)address;
    const __u32 status = BPF_CORE_READ(wc, status);
    __u32 opcode = VS_OPCODE_UNKNOWN;
    __u32 bytes = 0;
    if (status == 0) {
        opcode = BPF_CORE_READ(wc, opcode) & 0xff;
        // Three opcodes follow each other from IB_WC_REG_MR on.
        const __u32 moved = opcode - bpf_core_enum_value(enum ib_wc_opcode, IB_WC_REG_MR);
        if (moved < 3) opcode = VS_KERNEL_WC_REG_MR + moved;
        if (opcode & 0x80) bytes = BPF_CORE_READ(wc, byte_len);
    }
    add(vs_what(vs_kind_completion, opcode, status & 0xff) | whose, 1, bytes);
    return 0;
}

struct array_walk {
    __u64 array;
    __u64 whose;
};

static long count_entry(__u32 index, const struct array_walk* walk) {
    count_completion(walk->array + (__u64)index * bpf_core_type_size(struct ib_wc), walk->whose);
    return 0;
}

static __always_inline void count_completions(const struct vs_frame* frame, __u32 entries) {
    struct array_walk walk = {.array = frame->args[2], .whose = frame->whose};
    if (bpf_loop(entries, count_entry, &walk, 0) < 0) lose(vs_loss_cut_chains);
}
