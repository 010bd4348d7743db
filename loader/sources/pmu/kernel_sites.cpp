#include "loader/sources/pmu/kernel_sites.h"

#include <bpf/bpf.h>
#include <fmt/format.h>

#include <algorithm>
#include <span>

#include "loader/sources/kernel/trials.h"

namespace verbstat {
namespace {

constexpr const char* kOtherIdleFunction = "bpf_fentry_test2";

KernelSite trial_site(const char* function, vs_trap trap) {
    KernelSite site{{function}, {.cookie = 0}};
    site.cookie.function = trap;
    site.cookie.trial = 1;
    site.optional = true;
    return site;
}

uint64_t with_trap(vs_meter_site site, vs_trap trap) {
    site.trap = trap;
    return site.cookie;
}

}  // namespace

KernelSites::KernelSites(const bpf_object* object, const std::vector<KernelSite>& sites, Mechanism mechanism,
                         KernelTypes& types)
    : fentry_(bpf_object__find_program_by_name(object, "on_fentry")),
      fexit_(bpf_object__find_program_by_name(object, "on_fexit")),
      kprobe_(bpf_object__find_program_by_name(object, "on_kprobe")),
      kretprobe_(bpf_object__find_program_by_name(object, "on_kretprobe")),
      mechanism_(mechanism) {
    if (sites.empty()) return;
    idle_target_ = types.find_function(trials::kIdleFunction, "");
    // A test run of any such program calls the idle functions, even where it could not be attached.
    if (idle_target_)
        trial_runner_ = load_empty_program(BPF_PROG_TYPE_TRACING, BPF_TRACE_FENTRY, idle_target_->id);
    const int obstacle = mechanism == Mechanism::kprobe ? EOPNOTSUPP : trials::fentry(types);
    if (obstacle != 0 && mechanism == Mechanism::fentry)
        throw Error(describe_errno("attach by fentry", obstacle), "use --attach auto");
    for (const KernelSite& site : sites) {
        const auto target = obstacle != 0 || site.ambiguous
                                ? std::nullopt
                                : types.find_function(site.function.name, site.function.module);
        probed_.push_back({site, {target.value_or(TracingTarget{})}, {target.value_or(TracingTarget{})}});
    }
    if (obstacle == 0) probed_.push_back({trial_site(trials::kIdleFunction, vs_trap_fentry)});
    for (bpf_program* program : {fentry_, fexit_}) bpf_program__set_autoload(program, obstacle == 0);
    for (bpf_program* program : {kprobe_, kretprobe_})
        bpf_program__set_autoload(program, mechanism != Mechanism::fentry);
}

KernelSites::~KernelSites() {
    std::vector<Attachment> all;
    for (Probed& probed : probed_) {
        all.push_back(std::move(probed.at_entry));
        all.push_back(std::move(probed.at_exit));
    }
    detach_together(all);
}

void KernelSites::add_targets(TracingTargets& targets, ProgramCopies& copies) {
    if (idle_target_) targets[fentry_] = targets[fexit_] = *idle_target_;
    for (Probed& probed : probed_) {
        if (probed.entry.target.id != 0) copies.insert({{fentry_, &probed.entry}, {fexit_, &probed.exit}});
    }
}

bool KernelSites::attach_trampoline(Probed& probed, bool entry) {
    // The programs that libbpf loaded are aimed at the idle function.
    const int program = probed.site.cookie.trial != 0 ? bpf_program__fd(entry ? fentry_ : fexit_)
                                                      : (entry ? probed.entry : probed.exit).program.get();
    if (program < 0) return false;
    bpf_link_create_opts options{};
    options.sz = sizeof options;
    options.tracing.cookie = with_trap(probed.site.cookie, vs_trap_fentry);
    Fd& link = (entry ? probed.at_entry : probed.at_exit).link;
    link = Fd(bpf_link_create(program, 0, entry ? BPF_TRACE_FENTRY : BPF_TRACE_FEXIT, &options));
    return static_cast<bool>(link);
}

// A kretprobe replaces the return address, so the kprobe must be the newer and run first.
void KernelSites::attach_kprobes(Probed& probed) {
    const KernelFunction& function = probed.site.function;
    const auto attach = [&](const bpf_program* program) {
        return attach_perf_probe(
            {"kprobe", function.address != 0 ? "" : function.name, function.address, program == kretprobe_},
            bpf_program__fd(program), with_trap(probed.site.cookie, vs_trap_kprobe));
    };
    probed.at_entry = {};
    if (mechanism_ != Mechanism::fentry && (probed.at_exit = attach(kretprobe_)).link &&
        (probed.at_entry = attach(kprobe_)).link)
        return;
    const int error = errno;
    probed.at_exit = {};
    if (probed.site.optional) {
        if (probed.site.cookie.trial == 0) refused_.push_back(function.name);
    } else if (mechanism_ == Mechanism::fentry) {
        throw Error("fentry cannot probe " + function.name, "use --attach auto");
    } else if (error == EOPNOTSUPP) {
        throw Error("this kernel has no way to probe its own functions", "see `verbstat doctor`");
    } else if (error == EINVAL || error == ENOENT || error == EADDRNOTAVAIL || error == EILSEQ) {
        throw UsageError("the kernel does not allow a probe on " + function.name,
                         "measure its caller instead");
    } else {
        throw bpf_error("put a kprobe on " + function.name, error);
    }
}

void KernelSites::attach_entries() {
    for (Probed& probed : probed_) {
        if (!attach_trampoline(probed, true)) attach_kprobes(probed);
    }
}

void KernelSites::attach_exits() {
    for (Probed& probed : probed_) {
        if (probed.at_entry.link && !probed.at_exit.link && !attach_trampoline(probed, false))
            attach_kprobes(probed);
    }
    if (uses_kprobes())
        attach_kprobes(probed_.emplace_back(Probed{trial_site(kOtherIdleFunction, vs_trap_kprobe)}));
}

bool KernelSites::uses_kprobes() const {
    return std::any_of(probed_.begin(), probed_.end(),
                       [](const Probed& probed) { return static_cast<bool>(probed.at_entry.event); });
}

void KernelSites::run_trial() const {
    bpf_test_run_opts options{};
    options.sz = sizeof options;
    if (trial_runner_) bpf_prog_test_run_opts(trial_runner_.get(), &options);
}

std::pair<uint64_t, uint64_t> KernelSites::missed(Inspector& inspector) const {
    std::pair<uint64_t, uint64_t> missed;
    if (uses_kprobes())
        missed = {recursion_misses(bpf_program__fd(kprobe_)), recursion_misses(bpf_program__fd(kretprobe_))};
    for (const Probed& probed : probed_) {
        if (!probed.at_entry.link || probed.site.cookie.trial != 0) continue;
        const bool kprobe = static_cast<bool>(probed.at_entry.event);
        missed.first += kprobe ? inspector.missed(probed.at_entry.event.get())
                               : recursion_misses(probed.entry.program.get());
        missed.second += kprobe ? inspector.missed(probed.at_exit.event.get())
                                : recursion_misses(probed.exit.program.get());
    }
    return missed;
}

void KernelSites::describe(Health& health) const {
    constexpr size_t kMostNamed = 5;
    if (!refused_.empty())
        health.notes.push_back(fmt::format(
            "the kernel does not allow probes on {}{}, so they are skipped",
            fmt::join(std::span(refused_).first(std::min(refused_.size(), kMostNamed)), ", "),
            refused_.size() > kMostNamed ? fmt::format(" and {} more", refused_.size() - kMostNamed) : ""));
    if (uses_kprobes()) health.notes.emplace_back(kKprobeNote);
}

}  // namespace verbstat
