// The BPF programs and their cells. In the kernel they see every object's life, user space's commands and
// kernel consumers' own verbs. The uprobes count into the same cells.
#pragma once

#include "bpf/uprobes.h"
#include "loader/model/report.h"
#include "loader/sources/kernel/notices.h"
#include "loader/sources/kernel/probes.h"
#include "loader/sources/kernel/store_reader.h"

struct kernel_bpf;

namespace verbstat {

struct UprobeSetup {
    vs_user_layout layout;
    bpf_attach_type attach_type;
};

class KernelSource {
public:
    // Returns once every probe is on. For uprobes alone it needs no RDMA in the kernel; see `obstacle`.
    KernelSource(const KernelOptions& options, const UprobeSetup& uprobes, Namer& namer);
    ~KernelSource();

    // Why the kernel's own functions are not probed, if so.
    [[nodiscard]] const std::optional<std::string>& obstacle() const { return obstacle_; }

    void follow(const Process& task, bool just_the_thread);
    // Starts following objects, and then takes the census of older ones.
    void start_objects();
    // Starts counting processes' calls.
    void start_calls();
    // Stops counting, and waits for the calls that are under way.
    void stop();
    Reading read();
    void describe(Health& health) const;

    // Readable when there are notices.
    [[nodiscard]] int notice_fd() const { return notices_->fd(); }
    std::vector<vs_notice> take_notices() { return notices_->take(); }
    [[nodiscard]] UprobePrograms uprobe_programs() const;
    void learn_device(const std::string& name);
    void set_errno_offset(uint32_t pid, int64_t offset);

private:
    KernelSource(KernelOptions options, const UprobeSetup& uprobes, Namer& namer, KernelTypes types);
    void load_programs(Mechanism mechanism, const UprobeSetup& uprobes, Namer& namer, KernelTypes& types);
    void size_maps(const vs_store_config& config);
    void find_new_devices();
    void take_census();
    [[nodiscard]] bool is_wanted(const KernelDevice& device) const;

    KernelOptions options_;
    std::optional<std::string> obstacle_;
    Inspector inspector_;
    KernelDevices devices_;  // all that have been seen

    bool user_space_;
    Plan plan_;
    BpfObject<kernel_bpf> skeleton_;
    std::optional<StoreReader> store_;
    std::optional<Probes> probes_;
    std::optional<Notices> notices_;
    uint64_t missed_before_start_ = 0;
    std::optional<uint64_t> missed_at_stop_;
    Losses own_losses_{};
};

}  // namespace verbstat
