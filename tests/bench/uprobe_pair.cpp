// Keeps empty uprobes on functions of one process until its input ends, and prints their counts. A function
// whose return instructions are not given gets a uretprobe.

#include <bpf/libbpf.h>

#include <cstdio>
#include <cstdlib>

#include "uprobe_pair.skel.h"

int main(int argc, char** argv) {
    if (argc < 4) {
        std::fputs("usage: bench_uprobe_pair PID FILE ENTRY_OFFSET[,RETURN_OFFSET]...\n", stderr);
        return 2;
    }
    const uprobe_pair_bpf* skeleton = uprobe_pair_bpf__open_and_load();
    if (skeleton == nullptr) return 1;
    const auto pid = static_cast<pid_t>(std::strtol(argv[1], nullptr, 10));
    bool attached = true;
    const auto attach = [&](const bpf_program* program, bool uretprobe, size_t offset) {
        attached =
            attached && bpf_program__attach_uprobe(program, uretprobe, pid, argv[2], offset) != nullptr;
    };
    for (int i = 3; i < argc; ++i) {
        char* rest = nullptr;
        const size_t entry = std::strtoul(argv[i], &rest, 10);
        attach(skeleton->progs.on_entry, false, entry);
        if (*rest != ',') attach(skeleton->progs.on_return, true, entry);
        while (*rest == ',') attach(skeleton->progs.on_return, false, std::strtoul(rest + 1, &rest, 10));
    }
    if (!attached) {
        std::perror("cannot attach a uprobe");
        return 1;
    }
    std::puts("ready");
    std::fflush(stdout);
    std::getchar();
    std::printf("%llu %llu\n", skeleton->bss->entries, skeleton->bss->returns);
}
