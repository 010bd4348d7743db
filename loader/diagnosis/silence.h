// Processes whose queues show no traffic: those that bypass verbs, and those that hung before the run.
#pragma once

#include "loader/diagnosis/queue_watch.h"

namespace verbstat {

class SilenceWatch {
public:
    void update(const Reading& reading, const QueueWatch::Watched& watched, Report::Time now);
    void report(Snapshot& snapshot) const;

    void forget(const std::set<uint32_t>& pids) {
        std::erase_if(entries_, [&](const auto& entry) { return pids.contains(entry.first.pid); });
    }

private:
    struct Entry {
        Owner owner;
        Report::Time since;
        Report::Time last_seen;
        bool looked = false;
        std::optional<vs_blind> direct;   // by the program's own calls
        std::optional<vs_blind> library;  // by what it has loaded, which counts only while it is silent
        uint64_t polls = 0;
        uint64_t traffic = 0;
        // As of the last traffic.
        uint64_t polls_then = 0;
        uint64_t traffic_then = 0;
        Report::Time then = since;
        std::vector<vs_qp_facts> older_qps;  // while it polls in vain

        [[nodiscard]] bool polls_in_vain() const {
            return polls != polls_then && last_seen - then >= QueueWatch::kPatience;
        }
    };

    std::map<QpId, Entry> entries_;  // by device and process
};

}  // namespace verbstat
