#include "loader/diagnosis/queue_watch.h"

#include <algorithm>
#include <utility>

#include "loader/diagnosis/hints.h"
#include "loader/diagnosis/queue_gauges.h"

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

Labels finding_labels(const Owner& owner, uint32_t qp) {
    Labels labels = Grouping{.process = true, .consumer = !owner.comm.empty()}.labels(owner);
    if (qp != VS_QP_NONE) labels["qp"] = qp_label(qp);
    return labels;
}

uint64_t QueueWatch::Entry::outstanding_sends() const {
    return shortfall(facts.signals_all != 0 ? traffic.sends : traffic.signaled, traffic.send_completions);
}

void QueueWatch::update(const Reading& reading, Time now) {
    now_ = now;
    ++readings_;
    twins_.clear();
    // One group is finished before the next is begun, while its entries are in the processor's cache.
    std::map<QpId, std::vector<const Queues*>> parts_by_group;
    for (const Queues& queues : reading.queues) parts_by_group[id_of(queues.owner, 0)].push_back(&queues);
    for (const auto& [id, parts] : parts_by_group) {
        Group& group = groups_[id];
        for (const Queues* queues : parts) take_records(group, *queues);
        take_activity(group, parts);
    }
}

void QueueWatch::take_records(Group& group, const Queues& queues) {
    if (queues.records->empty()) return;
    const Owner* owner = &*group.owners.insert(queues.owner).first;
    size_t next = 0;
    for (const vs_qp_facts& facts : *queues.records) {
        const size_t place = group.entries.place_of(facts.number, next);
        next = place + 1;
        Entry& entry = group.entries[place];
        const bool shares_number = entry.reading == readings_;
        const bool reuses_number = shares_number && entry.facts.open == 0;
        if (shares_number && !reuses_number && facts.type < VS_QPT_RC)
            twins_.push_back({*entry.owner, entry.facts});
        entry.facts = facts;
        entry.owner = owner;
        entry.reading = readings_;
        if (reuses_number) entry.facts.restarted = 1;
    }
}

void QueueWatch::take_activity(Group& group, std::span<const Queues* const> parts) const {
    Polling polling;
    std::vector<Traffic> traffic(group.entries.size());
    for (const Queues* queues : parts) {
        const Activity& activity = *queues->activity;
        polling.polls += activity.polls;
        polling.anonymous = polling.anonymous || activity.anonymous;
        for (size_t i = 0; i < activity.qps.size(); ++i) {
            if (const auto place = group.entries.find(activity.qps.number_at(i), i))
                traffic[*place] += activity.qps[i];
        }
    }
    for (size_t place = 0; place < traffic.size(); ++place) {
        if (group.entries[place].reading == readings_) advance(group.entries[place], traffic[place], polling);
    }
}

void QueueWatch::advance(Entry& entry, const Traffic& traffic, const Polling& polling) const {
    const bool open = entry.facts.open != 0;
    if (!std::exchange(entry.was_open, open)) entry.last_progress = entry.last_send_progress = now_;
    const Traffic& before = entry.traffic;
    // Posting more behind requests that are not moving is no progress, unless their completions go unseen.
    const bool free = entry.outstanding_sends() == 0 || polling.anonymous;
    const bool sends_moved =
        (free && traffic.sends != before.sends) || traffic.send_completions != before.send_completions;
    if (sends_moved) {
        entry.last_send_progress = now_;
        entry.polls_at_progress = polling.polls;
    }
    if (sends_moved || (free && traffic.receives != before.receives) ||
        traffic.completions() != before.completions())
        entry.last_progress = now_;
    // Flushes are what tearing down a stuck QP gives, so they do not clear it.
    if (traffic.send_completions + traffic.errors != before.send_completions + before.errors)
        entry.stuck.reset();

    entry.traffic = traffic;
    entry.countable =
        !polling.anonymous && entry.facts.restarted == 0 && traffic.errors + traffic.flushes == 0;
    if (open && entry.countable && entry.outstanding_sends() != 0 &&
        now_ - entry.last_send_progress >= kPatience)
        entry.stuck = std::make_unique<Stuck>(Stuck{{*entry.owner, entry.facts},
                                                    entry.last_send_progress,
                                                    now_,
                                                    entry.outstanding_sends(),
                                                    polling.polls != entry.polls_at_progress});
}

Finding QueueWatch::Stuck::finding() const {
    const std::chrono::nanoseconds idle = until - since;
    Finding finding = standing("stuck", qp);
    finding.first_time = since;
    finding.details["outstanding"] = outstanding;
    finding.details["idle_ns"] = static_cast<uint64_t>(idle.count());
    finding.hint = hints::stuck(qp.facts, outstanding, idle, polled);
    return finding;
}

void QueueWatch::forget(const std::set<uint32_t>& pids) {
    const auto has_gone = [&](const Entry& entry) { return entry.reading != readings_ && !entry.stuck; };
    for (auto& [id, group] : groups_) {
        if (std::ranges::any_of(group.entries, has_gone)) group.entries.erase_if(has_gone);
    }
    std::erase_if(groups_, [&](const auto& group) {
        return pids.contains(group.first.pid) || group.second.entries.size() == 0;
    });
}

std::optional<QueuePair> QueueWatch::find(const QpId& id) const {
    const auto group = groups_.find({id.device, id.pid});
    const auto place = group != groups_.end() ? group->second.entries.find(id.number) : std::nullopt;
    if (!place) return std::nullopt;
    const Entry& entry = group->second.entries[*place];
    return QueuePair{*entry.owner, entry.facts};
}

void QueueWatch::report(const Grouping& grouping, QpRows& rows, const Watched& watched,
                        Snapshot& snapshot) const {
    QueueGauges gauges(grouping, rows, snapshot);
    const Owner* owner = nullptr;
    for (const auto& [id, group] : groups_) {
        std::map<uint32_t, Finding> findings;  // by QP
        for (const Entry& entry : group.entries) {
            const Traffic& traffic = entry.traffic;
            if (is_open(entry)) {
                if (std::exchange(owner, entry.owner) != entry.owner) gauges.turn_to(*owner, watched(*owner));
                gauges.add(entry.facts, {entry.countable, entry.outstanding_sends(),
                                         shortfall(traffic.receives, traffic.receive_completions),
                                         now_ - entry.last_progress});
            }
            if (is_open(entry) && is_in_error(entry.facts) && traffic.errors + traffic.flushes == 0) {
                Finding& finding = findings[entry.facts.number];
                finding = standing("qp_in_error", {*entry.owner, entry.facts});
                finding.hint = hints::in_error(entry.facts);
            } else if (entry.stuck) {
                findings[entry.facts.number] = entry.stuck->finding();
            }
        }
        for (auto& [number, finding] : findings) snapshot.errors.push_back(std::move(finding));
    }
    for (const QueuePair& twin : twins_) {
        gauges.turn_to(twin.owner, false);
        gauges.add(twin.facts, {});
    }
    gauges.finish();
}

}  // namespace verbstat
