// Who waits for whom: each QP's outstanding requests, and how long ago it last moved.
//
// The sources read no clock for this. Their counts are compared from one reading to the next instead.
#pragma once

#include <chrono>
#include <functional>

#include "loader/model/report.h"
#include "loader/sources/cells/grouping.h"

namespace verbstat {

// `peer_qp`, and `peer_gid` or `peer_lid`, as far as they are known.
Labels peer_of(const vs_qp_facts& facts);

// The labels that say where a finding happened.
Labels finding_labels(const Owner& owner, uint32_t qp);

class QueueWatch {
public:
    using Time = Report::Time;
    // Whether an owner's posts and polls are being counted by QP.
    using Watched = std::function<bool(const Owner&)>;

    // A send queue that has not moved for this long is stuck.
    static constexpr std::chrono::seconds kPatience{1};

    void update(const Reading& reading, Time now);

    // Adds the gauges, and findings for the QPs that are stuck or in error.
    void report(const Grouping& grouping, QpRows& rows, const Watched& watched, Snapshot& snapshot) const;

    // Also forgets closed QPs, until a reading has them again.
    void forget(const std::set<uint32_t>& pids);

    // The last that was known of a QP, or null.
    [[nodiscard]] const QueuePair* find(const QpId& id) const;

private:
    struct Activity {
        uint64_t sends = 0, signaled = 0, send_completions = 0;
        uint64_t receives = 0, receive_completions = 0;
        uint64_t errors = 0, flushes = 0;

        void add(uint64_t key, uint64_t count);
        [[nodiscard]] uint64_t completions() const {
            return send_completions + receive_completions + errors + flushes;
        }
    };
    struct Entry {
        QueuePair qp;
        Activity activity;
        bool countable = false;  // what is outstanding can be told from the counts
        Time last_progress;
        Time last_send_progress = last_progress;
        uint64_t polls_at_progress = 0;
        std::optional<Finding> stuck;  // it outlives the QP, since a hung job is usually killed

        [[nodiscard]] uint64_t outstanding_sends() const;
    };
    struct Polling {
        uint64_t polls = 0;
        bool anonymous = false;  // some completions did not say whose they were
    };

    void advance(Entry& entry, const Activity& activity, const Polling& polling) const;
    [[nodiscard]] Finding stuck_finding(const Entry& entry, bool polled) const;
    void add_gauges(const Entry& entry, const Grouping& grouping, QpRows& rows, bool watched,
                    Snapshot& snapshot) const;

    Time now_;
    std::map<QpId, Entry> entries_;
    std::vector<QueuePair>
        twins_;  // open QPs that share a number with another, as each port's management QP does
};

}  // namespace verbstat
