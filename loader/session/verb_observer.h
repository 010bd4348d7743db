// The sources that count verbs, read as one.
#pragma once

#include "loader/diagnosis/silence.h"
#include "loader/session/child.h"
#include "loader/session/coverage.h"
#include "loader/session/expiry.h"
#include "loader/session/targets.h"
#include "loader/sources/netlink/rdma_netlink.h"
#include "loader/sources/uprobe/attacher.h"

namespace verbstat {

class VerbObserver {
public:
    using Clock = std::chrono::steady_clock;

    // Returns once everything that can count is counting.
    VerbObserver(const SessionOptions& options, const Targets& targets, Devices& devices, Namer& namer,
                 const InnerProbes& inner_probes);

    // Adds what a command needs in order to be observed.
    void prepare(Launch& launch);

    // Call `attend` when one of these is readable, and at `next_attention`.
    [[nodiscard]] std::vector<int> descriptors() const;
    [[nodiscard]] Clock::time_point next_attention() const {
        return std::min({next_reading_, next_look_, next_expiry_});
    }
    void attend();

    void stop();
    Snapshot snapshot();

private:
    void start_kernel(const InnerProbes& inner_probes);
    void start_netlink();
    void start_collecting();
    void take_up_devices();
    // Says whether the preload source has more to read now.
    bool search_for_segments(const Reading& kernel);
    void expire();
    Reading read();
    Reading read_everything();
    // To the chosen device and CPUs.
    void narrow(Reading& reading) const;
    void label_devices(Reading& preload);
    void watch(const Reading& reading);
    [[nodiscard]] bool is_watched(const Owner& owner) const;
    [[nodiscard]] Report::Time now() const;

    const SessionOptions& options_;
    const Targets& targets_;
    Devices& devices_;
    Namer& namer_;
    PreloadSource preload_;
    std::optional<KernelSource> kernel_;
    std::optional<Attacher> attacher_;
    std::optional<RdmaNetlink> netlink_;
    std::map<std::pair<uint32_t, std::string>, std::string> labels_;  // by PID and its name for a device
    bool collecting_ = false;
    Coverage coverage_;
    std::map<uint32_t, uint64_t> searched_;  // each process's opens when its segments were last looked for
    std::optional<Expiry> expiry_;
    Clock::time_point next_expiry_ = Clock::time_point::max();
    std::optional<std::string> rdma_obstacle_;  // as of the last try
    QpRows qp_rows_;
    QueueWatch queues_;
    SilenceWatch silence_;
    Report::Time boot_;
    Clock::time_point start_;
    Clock::duration reading_cost_{};
    Clock::time_point next_reading_;
    Clock::time_point next_look_ = Clock::time_point::max();
};

}  // namespace verbstat
