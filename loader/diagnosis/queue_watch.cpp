#include "loader/diagnosis/queue_watch.h"

#include <arpa/inet.h>

#include <utility>

#include "loader/diagnosis/hints.h"
#include "loader/model/names.h"

namespace verbstat {
namespace {

uint64_t shortfall(uint64_t posted, uint64_t completed) {
    return posted > completed ? posted - completed : 0;
}

bool is_in_error(const vs_qp_facts& facts) { return facts.state == VS_QPS_ERR || facts.state == VS_QPS_SQE; }

Finding standing(const char* what, const QueuePair& qp) {
    Finding finding{.what = what, .standing = true, .labels = finding_labels(qp.owner, qp.facts.number)};
    for (const auto& [name, value] : peer_of(qp.facts)) finding.details[name] = value;
    return finding;
}

}  // namespace

Labels peer_of(const vs_qp_facts& facts) {
    Labels peer;
    if ((facts.set & VS_QP_DEST_QPN) != 0) peer["peer_qp"] = std::to_string(facts.peer_qp);
    if ((facts.set & VS_QP_AV) == 0) return peer;
    std::array<char, INET6_ADDRSTRLEN> text{};
    if (facts.peer.gid[0] != 0 || facts.peer.gid[1] != 0) {
        peer["peer_gid"] = inet_ntop(AF_INET6, facts.peer.gid, text.data(), text.size());
    }
    if (facts.peer.lid != 0) peer["peer_lid"] = std::to_string(facts.peer.lid);
    return peer;
}

Labels finding_labels(const Owner& owner, uint32_t qp) {
    Labels labels = Grouping{.process = true, .consumer = !owner.comm.empty()}.labels(owner);
    if (qp != VS_QP_NONE) labels["qp"] = qp_label(qp);
    return labels;
}

void QueueWatch::Activity::add(uint64_t key, uint64_t count) {
    const uint32_t a = vs_key_a(key);
    const uint32_t status = vs_key_b(key) & ~VS_NO_LENGTH;
    if (vs_key_kind(key) == vs_kind_send) {
        sends += count;
        if ((a & VS_SIGNALED) != 0) signaled += count;
    } else if (vs_key_kind(key) == vs_kind_recv) {
        receives += count;
    } else if (vs_key_kind(key) == vs_kind_completion) {
        if (status != 0) {
            (status == VS_WC_FLUSHED ? flushes : errors) += count;
        } else {
            ((a & VS_WC_RECV) != 0 ? receive_completions : send_completions) += count;
        }
    }
}

uint64_t QueueWatch::Entry::outstanding_sends() const {
    return shortfall(qp.facts.signals_all != 0 ? activity.sends : activity.signaled,
                     activity.send_completions);
}

void QueueWatch::update(const Reading& reading, Time now) {
    now_ = now;
    std::map<QpId, Activity> activities;
    std::map<QpId, Polling> pollers;  // by device and process
    for (const auto& [owner, sheet] : reading.sheets) {
        Polling& polling = pollers[id_of(owner, 0)];
        for (const auto& [key, amount] : sheet) {
            const bool numbered = vs_key_qp(key) >= VS_QP_NUMBERED;
            if (numbered) activities[id_of(owner, vs_key_qp(key))].add(key, amount.count);
            if (!numbered && vs_key_kind(key) == vs_kind_completion) polling.anonymous = true;
            if (vs_key_kind(key) == vs_kind_calls && (vs_key_a(key) & ~VS_EXTENDED) == vs_verb_poll_cq)
                polling.polls += amount.count;
        }
    }

    std::map<QpId, QueuePair> latest;
    twins_.clear();
    for (const QueuePair& qp : reading.qps) {
        const auto [earlier, is_first] = latest.try_emplace(id_of(qp.owner, qp.facts.number), qp);
        if (is_first) continue;
        const QueuePair replaced = std::exchange(earlier->second, qp);
        if (replaced.facts.open == 0) earlier->second.facts.restarted = 1;
        if (replaced.facts.open != 0 && qp.facts.type < VS_QPT_RC) twins_.push_back(replaced);
    }
    for (auto& [id, entry] : entries_) entry.qp.facts.open = 0;
    for (auto& [id, qp] : latest) {
        Entry& entry = entries_.try_emplace(id, Entry{.last_progress = now}).first->second;
        entry.qp = std::move(qp);
        advance(entry, activities[id], pollers[{id.device, id.pid}]);
    }
}

void QueueWatch::advance(Entry& entry, const Activity& activity, const Polling& polling) const {
    const Activity before = entry.activity;
    // Posting more behind requests that are not moving is no progress, unless their completions go unseen.
    const bool free = entry.outstanding_sends() == 0 || polling.anonymous;
    entry.activity = activity;
    entry.countable =
        !polling.anonymous && entry.qp.facts.restarted == 0 && activity.errors + activity.flushes == 0;
    const bool sends_moved =
        (free && activity.sends != before.sends) || activity.send_completions != before.send_completions;
    if (sends_moved) {
        entry.last_send_progress = now_;
        entry.polls_at_progress = polling.polls;
    }
    if (sends_moved || (free && activity.receives != before.receives) ||
        activity.completions() != before.completions())
        entry.last_progress = now_;
    // Flushes are what tearing down a stuck QP gives, so they do not clear it.
    if (activity.send_completions + activity.errors != before.send_completions + before.errors)
        entry.stuck.reset();
    if (entry.qp.facts.open != 0 && entry.countable && entry.outstanding_sends() != 0 &&
        now_ - entry.last_send_progress >= kPatience)
        entry.stuck = stuck_finding(entry, polling.polls != entry.polls_at_progress);
}

Finding QueueWatch::stuck_finding(const Entry& entry, bool polled) const {
    const std::chrono::nanoseconds idle = now_ - entry.last_send_progress;
    Finding finding = standing("stuck", entry.qp);
    finding.first_time = entry.last_send_progress;
    finding.details["outstanding"] = entry.outstanding_sends();
    finding.details["idle_ns"] = static_cast<uint64_t>(idle.count());
    finding.hint = hints::stuck(entry.qp.facts, entry.outstanding_sends(), idle, polled);
    return finding;
}

void QueueWatch::forget(const std::set<uint32_t>& pids) {
    std::erase_if(entries_, [&](const auto& known) {
        const auto& [id, entry] = known;
        return pids.contains(id.pid) || (entry.qp.facts.open == 0 && !entry.stuck);
    });
}

const QueuePair* QueueWatch::find(const QpId& id) const {
    const auto found = entries_.find(id);
    return found != entries_.end() ? &found->second.qp : nullptr;
}

void QueueWatch::add_gauges(const Entry& entry, const Grouping& grouping, QpRows& rows, bool watched,
                            Snapshot& snapshot) const {
    const auto& [owner, facts] = entry.qp;
    // A QP is its process's, whichever thread or CPU uses it.
    Grouping coarser = grouping.of_groups();
    coarser.process = grouping.process || grouping.thread;
    coarser.consumer = grouping.consumer;
    Labels labels = coarser.labels(owner);
    const bool own_row = grouping.qp && rows.admit(owner, facts.number) == facts.number;
    if (own_row) labels.merge(peer_of(facts));
    if (grouping.qp) labels["qp"] = qp_label(own_row ? facts.number : +VS_QP_OTHER);
    const auto add = [&](const char* name, Labels more, uint64_t number) {
        more.insert(labels.begin(), labels.end());
        if (number != 0) snapshot.series[{name, std::move(more)}] += {Kind::gauge, number};
    };
    add("qps", {{"state", names::qp_state(facts.state)}, {"type", names::qp_type(facts.type)}}, 1);
    if (!watched) return;
    if (own_row)
        add("idle_ns", {},
            std::max<int64_t>(std::chrono::nanoseconds(now_ - entry.last_progress).count(), 1));
    const Labels whose{owner.kernel ? Labels::value_type{"origin", "kernel"}
                                    : Labels::value_type{"pid", std::to_string(owner.pid)}};
    if (!entry.countable) {
        snapshot.health.unobserved.push_back(
            {"outstanding", whose, "a QP was reset or had errors, or its completions do not name it"});
        return;
    }
    add("outstanding", {{"queue", "send"}}, entry.outstanding_sends());
    add("outstanding", {{"queue", "recv"}},
        shortfall(entry.activity.receives, entry.activity.receive_completions));
    if (facts.older != 0)
        snapshot.health.unobserved.push_back(
            {"outstanding", whose, "it is a lower bound on a QP that is older than the run"});
}

void QueueWatch::report(const Grouping& grouping, QpRows& rows, const Watched& watched,
                        Snapshot& snapshot) const {
    for (const auto& [id, entry] : entries_) {
        const bool open = entry.qp.facts.open != 0;
        if (open) add_gauges(entry, grouping, rows, watched(entry.qp.owner), snapshot);
        if (open && is_in_error(entry.qp.facts) && entry.activity.errors + entry.activity.flushes == 0) {
            snapshot.errors.push_back(standing("qp_in_error", entry.qp));
            snapshot.errors.back().hint = hints::in_error(entry.qp.facts);
        } else if (entry.stuck) {
            snapshot.errors.push_back(*entry.stuck);
        }
    }
    for (const QueuePair& twin : twins_) add_gauges({twin}, grouping, rows, false, snapshot);
}

}  // namespace verbstat
