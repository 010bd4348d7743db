#include "loader/sources/kernel/probes.h"

#include <bpf/bpf.h>

#include <algorithm>

namespace verbstat {

Probes::Probes(bpf_object* object, const Plan& plan, Mechanism mechanism, KernelTypes& types) {
    bpf_program* program = nullptr;
    bpf_object__for_each_program(program, object) bpf_program__set_autoload(program, false);
    for (const Hook& hook : plan.hooks) {
        const auto target = mechanism == Mechanism::kprobe
                                ? std::nullopt
                                : types.find_function(hook.function.name, hook.function.module);
        if (!target && mechanism == Mechanism::fentry)
            throw Error("the kernel's BTF does not describe " + hook.function.name, "use --attach auto");
        choose(object, hook, target);
    }
}

void Probes::choose(bpf_object* object, const Hook& hook, const std::optional<TracingTarget>& target) {
    const auto add = [&](const char* suffix, Role role) {
        bpf_program* program = bpf_object__find_program_by_name(object, (hook.programs + suffix).c_str());
        bpf_program__set_autoload(program, true);
        if (target) targets_[program] = *target;
        probes_.push_back({program, hook.function, role, !target, hook.data_path});
    };
    add(target ? "_fentry" : "_kprobe", Role::entry);
    if (hook.at_return) add(target ? "_fexit" : "_kretprobe", Role::exit);
    if (hook.data_path && target) add("_twin", Role::exit);
}

void Probes::add_tracepoint(bpf_program* program, const char* tracepoint) {
    bpf_program__set_autoload(program, true);
    probes_.push_back({program, {tracepoint}, Role::tracepoint, false, false});
}

void Probes::attach() {
    for (const Probe& probe : probes_) attach(probe);
}

void Probes::attach(const Probe& probe) {
    const KernelFunction& function = probe.function;
    Attachment attachment;
    if (probe.kprobe) {
        // A driver's function is found by address, since its name need not be unique.
        attachment = attach_perf_probe({"kprobe", function.address != 0 ? "" : function.name,
                                        function.address, probe.role == Role::exit},
                                       bpf_program__fd(probe.program));
    } else {
        const char* tracepoint = probe.role == Role::tracepoint ? function.name.c_str() : nullptr;
        attachment.link = Fd(bpf_raw_tracepoint_open(tracepoint, bpf_program__fd(probe.program)));
    }
    if (!attachment.link) {
        const int error = errno;
        throw bpf_error(std::string(probe.kprobe ? "put a kprobe on " : "attach to ") + function.name, error);
    }
    attachments_.push_back(std::move(attachment));
}

bool Probes::uses_kprobes() const {
    return std::any_of(probes_.begin(), probes_.end(), [](const Probe& probe) { return probe.kprobe; });
}

uint64_t Probes::missed(Inspector& inspector, uint64_t rescued) const {
    uint64_t missed = 0;
    uint64_t data_path_entries = 0;
    for (size_t i = 0; i < attachments_.size(); ++i) {
        const Probe& probe = probes_[i];
        const uint64_t skipped = recursion_misses(bpf_program__fd(probe.program));
        if (probe.kprobe) {
            missed += skipped + inspector.missed(attachments_[i].event.get());
        } else if (!probe.data_path) {
            missed += skipped;
        } else if (probe.role == Role::entry) {
            // A skipped exit has its twin; if both were skipped, the frame is left open and tells so.
            data_path_entries += skipped;
        }
    }
    return missed + data_path_entries - std::min(data_path_entries, rescued);
}

}  // namespace verbstat
