#include "loader/sources/kernel/trials.h"

#include <bpf/bpf.h>

#include "loader/host/address_space.h"
#include "loader/sources/kernel/kernel_types.h"
#include "loader/sources/kernel/libbpf_support.h"
#include "loader/sources/kernel/perf_probe.h"

namespace verbstat::trials {
namespace {

// The kernel keeps it for its own tests.
constexpr const char* kIdleFunction = "bpf_fentry_test1";

[[gnu::noinline]] int idle_function(int number) { return number + 1; }

int perf_probe(const ProbeSite& site) {
    const Fd program = load_empty_program(BPF_PROG_TYPE_KPROBE, {});
    return program && attach_perf_probe(site, program.get()).link ? 0 : errno;
}

}  // namespace

int load_program() { return load_empty_program(BPF_PROG_TYPE_RAW_TRACEPOINT, {}) ? 0 : errno; }

int fentry() {
    configure_libbpf();
    std::optional<TracingTarget> target;
    try {
        target = KernelTypes().find_function(kIdleFunction, "");
    } catch (const Error&) {
        return EOPNOTSUPP;
    }
    if (!target) return ENOENT;
    const Fd program = load_empty_program(BPF_PROG_TYPE_TRACING, BPF_TRACE_FENTRY, target->id);
    return program && Fd(bpf_raw_tracepoint_open(nullptr, program.get())) ? 0 : errno;
}

int kprobe() { return perf_probe({"kprobe", kIdleFunction}); }

int uprobe() {
    const auto self = Process::find(getpid());
    if (!self) return ENOENT;
    ElfFiles files;
    const auto place = AddressSpace(*self, files).function_at(reinterpret_cast<uint64_t>(&idle_function));
    if (!place) return EPERM;
    return perf_probe({"uprobe", "/proc/self/fd/" + std::to_string(place->file->fd()),
                       place->file->offset_of(place->address).value_or(0), false, getpid()});
}

}  // namespace verbstat::trials
