// Every shape of map that --bpf shows. It counts only the getppid and getsid calls of "vs_map_shapes".

#include <asm/unistd.h>
#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>

enum question { parent = 5, session = 9 };

struct mixed {
    __s32 sign;
    enum question question;
    char word[8];
};

struct tally {
    __u32 times;
    __u16 twice;
    __u64 large;
};

#define MAP(name, kind, entries, key_type, value_type) \
    struct {                                           \
        __uint(type, BPF_MAP_TYPE_##kind);             \
        __uint(max_entries, entries);                  \
        __type(key, key_type);                         \
        __type(value, value_type);                     \
    } name SEC(".maps")

MAP(single, PERCPU_ARRAY, 1, __u32, __u64);
MAP(by_index, PERCPU_ARRAY, 16, __u32, __u32);
MAP(by_enum, PERCPU_HASH, 4, enum question, __u64);
MAP(by_text, PERCPU_HASH, 4, char[8], __u64);
MAP(by_struct_with_a_long_name, PERCPU_HASH, 4, struct mixed, struct tally);
MAP(not_per_cpu, ARRAY, 1, __u32, __u64);

static __always_inline void* slot(void* map, const void* key) {
    const __u64 zeros[2] = {};
    bpf_map_update_elem(map, key, zeros, BPF_NOEXIST);
    return bpf_map_lookup_elem(map, key);
}

static __always_inline void count(void* map, const void* key) {
    __u64* value = slot(map, key);
    if (value) ++*value;
}

static __always_inline int is_ours(void) {
    const char wanted[16] = "vs_map_shapes";
    char comm[16] = {};
    bpf_get_current_comm(comm, sizeof comm);
    for (int i = 0; i < 16; ++i) {
        if (comm[i] != wanted[i]) return 0;
    }
    return 1;
}

SEC("raw_tp/sys_enter")
int on_system_call(struct bpf_raw_tracepoint_args* context) {
    const __u64 number = context->args[1];
    if ((number != __NR_getppid && number != __NR_getsid) || !is_ours()) return 0;

    struct mixed key = {-1, parent, "ppid"};
    if (number == __NR_getsid) key = (struct mixed){1, session, "sid"};
    const __u32 first = 0;
    count(&single, &first);
    count(&not_per_cpu, &first);
    count(&by_enum, &key.question);
    count(&by_text, key.word);

    __u32* narrow = slot(&by_index, &key.question);
    if (narrow) ++*narrow;

    struct tally* tally = slot(&by_struct_with_a_long_name, &key);
    if (!tally) return 0;
    tally->times += 1;
    tally->twice += 2;
    tally->large += 1ULL << 33;
    return 0;
}
