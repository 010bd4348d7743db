// Putting a plan's hooks on the kernel, by fentry and fexit or by kprobes.
#pragma once

#include "loader/sources/kernel/kernel_options.h"
#include "loader/sources/kernel/perf_probe.h"
#include "loader/sources/kernel/plan.h"

namespace verbstat {

class Probes {
public:
    // Before the object is loaded: turns on the programs that the plan needs. An automatic choice takes
    // kprobes for any function that BTF does not describe.
    Probes(bpf_object* object, const Plan& plan, Mechanism mechanism, KernelTypes& types);
    Probes(const Probes&) = delete;
    Probes& operator=(const Probes&) = delete;
    ~Probes() { detach_together(attachments_); }

    // Adds a program that names its own tracepoint.
    void add_tracepoint(bpf_program* program, const char* tracepoint);

    [[nodiscard]] const TracingTargets& targets() const { return targets_; }

    // After the object is loaded.
    void attach();

    [[nodiscard]] bool uses_kprobes() const;
    // Calls that went uncounted because the kernel skipped a program. `rescued` of the skipped data-path
    // entries were made up for at the return.
    [[nodiscard]] uint64_t missed(Inspector& inspector, uint64_t rescued) const;

private:
    enum class Role { entry, exit, tracepoint };
    struct Probe {
        bpf_program* program;
        KernelFunction function;
        Role role;
        bool kprobe;
        bool data_path;
    };

    void choose(bpf_object* object, const Hook& hook, const std::optional<TracingTarget>& target);
    void attach(const Probe& probe);

    std::vector<Probe> probes_;
    TracingTargets targets_;
    std::vector<Attachment> attachments_;
};

}  // namespace verbstat
