// Who waits for whom: each QP's outstanding requests, and how long ago it last moved.
//
// The sources read no clock for this. Their counts are compared from one reading to the next instead.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <span>

#include "loader/model/report.h"
#include "loader/sources/cells/grouping.h"

namespace verbstat {

// The labels that say where a finding happened.
Labels finding_labels(const Owner& owner, uint32_t qp);

struct QueuePair {
    Owner owner;
    vs_qp_facts facts{};
};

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

    // Also forgets the QPs that the last reading did not have, unless they were stuck.
    void forget(const std::set<uint32_t>& pids);

    // The last that was known of a QP.
    [[nodiscard]] std::optional<QueuePair> find(const QpId& id) const;

private:
    // As of the last reading that found it so.
    struct Stuck {
        QueuePair qp;
        Time since, until;
        uint64_t outstanding = 0;
        bool polled = false;

        [[nodiscard]] Finding finding() const;
    };
    struct Entry {
        vs_qp_facts facts{};
        const Owner* owner = nullptr;  // among its group's
        Traffic traffic;
        uint64_t reading = 0;  // the last that had it
        bool was_open = false;
        bool countable = false;  // what is outstanding can be told from the counts
        Time last_progress;
        Time last_send_progress;
        uint64_t polls_at_progress = 0;
        std::unique_ptr<Stuck> stuck;  // it outlives the QP, since a hung job is usually killed

        [[nodiscard]] uint64_t outstanding_sends() const;
    };
    // The QPs of one process, or of the kernel, on one device.
    struct Group {
        std::set<Owner> owners;
        ByNumber<Entry> entries;
    };
    struct Polling {
        uint64_t polls = 0;
        bool anonymous = false;
    };

    void take_records(Group& group, const Queues& queues);
    void take_activity(Group& group, std::span<const Queues* const> parts) const;
    void advance(Entry& entry, const Traffic& traffic, const Polling& polling) const;
    [[nodiscard]] bool is_open(const Entry& entry) const {
        return entry.reading == readings_ && entry.facts.open != 0;
    }

    Time now_;
    uint64_t readings_ = 0;
    std::map<QpId, Group> groups_;  // by device and process
    // Open QPs that share a number with another, as each port's management QP does.
    std::vector<QueuePair> twins_;
};

}  // namespace verbstat
