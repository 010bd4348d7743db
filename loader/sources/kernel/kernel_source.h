// What the kernel sees: every object's life, user space's commands, and kernel consumers' own verbs.
#pragma once

#include <optional>

#include "loader/model/report.h"
#include "loader/sources/cells/grouping.h"
#include "loader/sources/kernel/probes.h"
#include "loader/sources/kernel/store_reader.h"

struct kernel_bpf;

namespace verbstat {

struct KernelLimits {
    uint32_t chain = 65536;
    uint32_t objects = 262144;
    uint32_t rows = 8192;
};

struct KernelOptions {
    bool machine_wide = false;
    bool follow_children = false;  // of this process, forked from now on
    std::string device;            // empty for all
    Grouping grouping;
    Mechanism mechanism = Mechanism::automatic;
    KernelLimits limits;
};

class KernelSource {
public:
    // Returns once every probe is on and counting.
    explicit KernelSource(const KernelOptions& options);
    ~KernelSource();

    // Stops counting, and waits for the calls that are under way.
    void stop();
    Reading read();
    void describe(Health& health) const;

private:
    KernelSource(KernelOptions options, KernelTypes types);
    void start(Mechanism mechanism, KernelTypes& types);
    void configure();
    [[nodiscard]] bool is_wanted(const KernelDevice& device) const;

    KernelOptions options_;
    Inspector inspector_;
    KernelDevices devices_;  // all that have been seen
    bool user_space_;
    Plan plan_;
    BpfObject<kernel_bpf> skeleton_;
    std::optional<StoreReader> store_;
    std::optional<Probes> probes_;
    uint64_t missed_before_start_ = 0;
    std::optional<uint64_t> missed_at_stop_;
    uint64_t never_returned_ = 0;
};

}  // namespace verbstat
