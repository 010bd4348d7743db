#include "loader/diagnosis/silence.h"

#include <fmt/format.h>

#include <algorithm>

#include "loader/diagnosis/hints.h"
#include "loader/diagnosis/queue_gauges.h"
#include "loader/host/process.h"
#include "loader/sources/cells/tabulate.h"

namespace verbstat {
namespace {

// These libraries poll all the time, so one that makes no call at all is not using verbs for it.
std::optional<vs_blind> direct_library(uint32_t pid) {
    const auto process = Process::find(pid);
    std::optional<vs_blind> found;
    for (const Region& region : process ? process->regions() : std::vector<Region>{}) {
        if (region.file_name().starts_with("libuct_ib")) return vs_blind_mlx5_direct;
        if (region.file_name().starts_with("libfabric")) found = vs_blind_efa_direct;
    }
    return found;
}

std::string connections(const std::vector<vs_qp_facts>& qps) {
    constexpr size_t kMostNamed = 4;
    std::vector<std::string> parts;
    for (size_t i = 0; i < std::min(qps.size(), kMostNamed); ++i) {
        Labels peer = peer_of(qps[i]);
        parts.push_back(
            fmt::format("QP {} to {} at {}", qp_label(qps[i].number), peer["peer_qp"],
                        peer.contains("peer_lid") ? "LID " + peer["peer_lid"] : peer["peer_gid"]));
    }
    if (qps.size() > kMostNamed)
        parts.push_back(fmt::format("and {} more, which --by qp lists", qps.size() - kMostNamed));
    return fmt::format("{}", fmt::join(parts, ", "));
}

}  // namespace

void SilenceWatch::update(const Reading& reading, const QueueWatch::Watched& watched, Report::Time now) {
    const auto entry_of = [&](const Owner& owner) -> Entry& {
        return entries_.try_emplace(id_of(owner, 0), Entry{owner, now, now}).first->second;
    };
    for (auto& [id, entry] : entries_) {
        entry.polls = entry.traffic = 0;
        entry.older_qps.clear();
    }
    const auto is_open = [](const vs_qp_facts& facts) { return facts.open != 0; };
    const auto is_watched = [&](const Owner& owner) { return !owner.kernel && watched(owner); };
    for (const auto& [owner, records, activity] : reading.queues) {
        if (std::ranges::any_of(*records, is_open) && is_watched(owner)) entry_of(owner).last_seen = now;
        if (activity->direct) entry_of(owner).direct = activity->direct;
    }
    for (const auto& [owner, records, activity] : reading.queues) {
        const auto entry = entries_.find(id_of(owner, 0));
        if (entry == entries_.end()) continue;
        entry->second.polls += activity->polls;
        entry->second.traffic += activity->traffic;
    }
    for (auto& [id, entry] : entries_) {
        if (entry.traffic != entry.traffic_then)
            std::tie(entry.polls_then, entry.traffic_then, entry.then) =
                std::tie(entry.polls, entry.traffic, now);
        const bool silent =
            entry.polls + entry.traffic == 0 && entry.last_seen - entry.since >= QueueWatch::kPatience;
        if (silent && !std::exchange(entry.looked, true)) entry.library = direct_library(id.pid);
    }
    for (const auto& [owner, records, activity] : reading.queues) {
        const auto entry = entries_.find(id_of(owner, 0));
        if (entry == entries_.end() || !entry->second.polls_in_vain() || !is_watched(owner)) continue;
        std::ranges::copy_if(*records, std::back_inserter(entry->second.older_qps),
                             [](const vs_qp_facts& facts) {
                                 return facts.open != 0 && facts.older != 0 && facts.state == VS_QPS_RTS &&
                                        (facts.set & VS_QP_AV) != 0;
                             });
    }
}

void SilenceWatch::report(Snapshot& snapshot) const {
    for (const auto& [id, entry] : entries_) {
        const auto how = entry.direct                       ? entry.direct
                         : entry.polls + entry.traffic == 0 ? entry.library
                                                            : std::nullopt;
        if (how) {
            snapshot.errors.push_back({.what = "data_path_not_visible",
                                       .standing = true,
                                       .first_time = entry.since,
                                       .labels = finding_labels(entry.owner, VS_QP_NONE),
                                       .hint = hints::direct_queues(*how)});
            if (!entry.direct)
                snapshot.errors.back().hint +=
                    " It has that library loaded and QPs open, and made no post or poll; it may also just be "
                    "idle.";
            declare_data_path_unobserved(snapshot.health,
                                         {{"device", id.device}, {"pid", std::to_string(id.pid)}},
                                         "the program drives its queues itself");
        } else if (!entry.older_qps.empty()) {
            snapshot.health.notes.push_back(
                fmt::format("pid {} has polled for {:.1f} s and found nothing; it may be waiting for "
                            "requests that `outstanding` lacks, on {}",
                            id.pid, std::chrono::duration<double>(entry.last_seen - entry.then).count(),
                            connections(entry.older_qps)));
        }
    }
}

}  // namespace verbstat
