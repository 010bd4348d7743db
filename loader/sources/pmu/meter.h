// The BPF programs that read perf events: inside functions or verbs, and for whole targets.
#pragma once

#include "loader/sources/kernel/notices.h"
#include "loader/sources/pmu/cpu_events.h"
#include "loader/sources/pmu/kernel_sites.h"
#include "loader/sources/pmu/meter_reader.h"
#include "loader/sources/pmu/user_sites.h"

struct meter_bpf;

namespace verbstat {

class Meter {
public:
    // Probes that others attach before `start` run outside the kernel's calls.
    Meter(MeterPlan plan, const std::vector<uint32_t>& pids, Namer& namer);
    ~Meter();

    void follow(const Process& task, bool just_the_thread);
    void start();
    // A call that began before this is not measured.
    void count();
    // For the command, before it runs its program.
    void add_child(uint32_t pid) { user_sites_.add_target(pid, false); }
    // As the uprobe source's InnerProbes.
    void probe_verbs(std::span<const Uprobe> counting, bool entries, uint32_t pid,
                     std::vector<Attachment>& attachments);

    // Call `attend` when this is readable, and `refresh` ten times a second.
    [[nodiscard]] int notice_fd() const { return notices_->fd(); }
    void attend();
    void refresh();

    void stop();
    void report(Snapshot& snapshot);

private:
    Meter(MeterPlan plan, const std::vector<uint32_t>& pids, Namer& namer, KernelTypes types);
    std::vector<KernelSite> kernel_sites(KernelTypes& types);
    std::vector<Uprobe> user_probes();
    void configure(const vs_store_config& config, KernelTypes& types);
    void open_events();
    void attach_tracepoints();
    void credit_running_threads() const;
    void note_new_devices();
    // Entries and returns.
    std::pair<uint64_t, uint64_t> missed();

    MeterPlan plan_;
    std::vector<uint32_t> pids_;
    bool has_read_value_;
    Inspector inspector_;
    // With kernel verbs: the ops that were probed, and for each device so far whether they are its driver's.
    std::set<decltype(KernelDevice::addresses)> probed_ops_;
    std::map<std::string, bool> is_measured_;
    std::optional<ElfFile> library_;
    BpfObject<meter_bpf> skeleton_;
    std::optional<MeterReader> reader_;
    std::optional<Notices> notices_;
    std::optional<CpuEvents> events_;
    std::vector<Attachment> attachments_;
    std::optional<KernelSites> kernel_sites_;
    UserSites user_sites_;
    std::pair<uint64_t, uint64_t> missed_before_;
    std::optional<std::pair<uint64_t, uint64_t>> missed_at_stop_;
};

}  // namespace verbstat
