#include "loader/record/spread.h"

#include <fmt/core.h>

#include <set>

#include "loader/record/host_wide.h"
#include "loader/record/merge.h"
#include "loader/record/selection.h"

namespace verbstat::recording {
namespace {

// Poll times are sampled and runs are noisy, so a small lead proves nothing.
constexpr double kStragglerShareOfMedian = 0.75;
constexpr double kStragglerShareOfNext = 0.9;
constexpr double kLeastShareOfRun = 0.001;

// A rank, or a host without ranks. It may have several recordings.
struct Member {
    std::string host;
    std::optional<int> rank;
    SeriesSet sums;
    std::set<std::string> unobserved, events;
    uint64_t elapsed_ns = 0;
    bool complete = true;

    [[nodiscard]] Value sum(const SeriesId& id) const {
        const auto found = sums.find(id);
        return found != sums.end() ? found->second : Value{};
    }
    [[nodiscard]] uint64_t empty_polls() const { return sum({"empty_polls"}).number; }
    [[nodiscard]] Histogram time_in(const char* verb) const {
        return sum({"call_ns", {{"verb", verb}}}).histogram;
    }
};

// By name, and also by the label that says which verb, function or event it is.
void add_sums(Member& member, const SeriesSet& series) {
    for (const auto& [id, value] : series) {
        const auto split = id.labels.find(id.name == "call_ns" ? "verb" : "event");
        if (split != id.labels.end()) {
            member.sums[{id.name, {*split}}] += value;
        } else {
            member.sums[{id.name}] += value;
        }
    }
}

std::vector<Member> members_of(const std::vector<Report>& totals) {
    std::map<std::pair<std::optional<int>, std::string>, Member> found;
    for (const Report& total : totals) {
        Member& member =
            found.try_emplace({total.rank, total.host}, Member{total.host, total.rank}).first->second;
        add_sums(member, total.series);
        member.events.insert(total.run.events.begin(), total.run.events.end());
        member.elapsed_ns = std::max<uint64_t>(member.elapsed_ns, total.elapsed.count());
        member.complete = member.complete && total.health.complete();
        // A machine-wide run names the bystanders whose data path it cannot see, and they are not the rank.
        const bool has_bystanders = total.run.machine_wide && has_own_data_path(total.health);
        for (const Unobserved& gap : total.health.unobserved) {
            if (!has_bystanders || !gap.labels.contains("pid")) member.unobserved.insert(gap.series);
        }
    }
    std::vector<Member> members;
    members.reserve(found.size());
    for (auto& [key, member] : found) members.push_back(std::move(member));
    return members;
}

std::optional<uint64_t> figure_of(const Member& member, const SeriesId& id) {
    if (member.unobserved.contains(id.name) && !member.sums.contains(id)) return std::nullopt;
    if (id.labels.contains("event") && !member.events.contains(id.labels.at("event"))) return std::nullopt;
    const Value value = member.sum(id);
    return value.event ? value.event->net() : value.number + value.histogram.sum;
}

// Only a sample of polls is timed, so an empty one costs the member's mean, or else the job's.
std::optional<uint64_t> wait_of(const Member& member, const Histogram& all_polls) {
    if (member.unobserved.contains("empty_polls") || member.unobserved.contains("call_ns"))
        return std::nullopt;
    const Histogram own_polls = member.time_in("poll_cq");
    const Histogram& polls = own_polls.count() != 0 ? own_polls : all_polls;
    if (member.empty_polls() != 0 && polls.count() == 0) return std::nullopt;
    const __uint128_t spinning =
        __uint128_t{member.empty_polls()} * polls.sum / std::max<uint64_t>(polls.count(), 1);
    return static_cast<uint64_t>(std::min<__uint128_t>(spinning, INT64_MAX)) +
           member.time_in("get_cq_event").sum;
}

using Figures = std::vector<Spread::Figure>;

// From the least.
Figures figures_of(const std::vector<Member>& members, const auto& measure) {
    Figures figures;
    for (const Member& member : members) {
        if (const std::optional<uint64_t> value = measure(member))
            figures.push_back({*value, member.host, member.rank});
    }
    std::stable_sort(figures.begin(), figures.end(),
                     [](const auto& one, const auto& other) { return one.value < other.value; });
    return figures;
}

double median_of(std::span<const Spread::Figure> sorted) {
    const uint64_t lower = sorted[(sorted.size() - 1) / 2].value;
    const uint64_t upper = sorted[sorted.size() / 2].value;
    return (static_cast<double>(lower) + static_cast<double>(upper)) / 2;
}

void add_row(Spread& spread, const SeriesId& id, const Figures& figures) {
    if (figures.size() < 2 || figures.back().value == 0) return;
    spread.rows.push_back({id, figures.size(), figures.front(), figures.back(), median_of(figures)});
}

// Why the waits cannot show a straggler, or nothing.
std::string doubt_about(const Figures& waits, const std::vector<Member>& members, double median_elapsed) {
    if (waits.size() != members.size()) return "not everyone's polls were observed and timed";
    for (const Member& member : members) {
        const std::string name = member_name(member.host, member.rank);
        if (!member.complete) return "the counts of " + name + " are incomplete";
        const uint64_t traffic = member.sum({"completions"}).number | member.sum({"send_wrs"}).number |
                                 member.empty_polls() | member.time_in("get_cq_event").sum;
        if (traffic == 0) return name + " neither sent nor polled";
    }
    const double others = median_of(std::span(waits).subspan(1));
    const auto least = static_cast<double>(waits[0].value);
    if (others == 0 || others < kLeastShareOfRun * median_elapsed) return "most hardly wait";
    if (least > kStragglerShareOfMedian * others) return "none waits much less than the rest";
    if (least >= kStragglerShareOfNext * static_cast<double>(waits[1].value))
        return fmt::format("{} and {} wait about equally little", member_name(waits[0].host, waits[0].rank),
                           member_name(waits[1].host, waits[1].rank));
    return "";
}

std::vector<SeriesId> compared_series(const Run& run) {
    std::vector<SeriesId> ids;
    for (const char* name :
         {"send_wrs", "send_bytes", "recv_bytes", "completions", "empty_polls", "calls", "failures"})
        ids.push_back({name});
    if (run.subject == Subject::functions) ids.insert(ids.end(), {{"call_ns"}, {"call_cpu_ns"}});
    for (const std::string& event : run.events)
        ids.push_back({run.subject == Subject::functions ? "call_events" : "events", {{"event", event}}});
    return ids;
}

}  // namespace

std::optional<Spread> spread_of(const std::vector<Report>& totals,
                                const std::map<std::string, Snapshot>& host_wide, const Run& run) {
    std::vector<Member> members = members_of(totals);
    if (members.size() < 2) return std::nullopt;
    Histogram all_polls;
    for (const Member& member : members) all_polls += member.time_in("poll_cq");
    // A rank's share of what belongs to its host is not known.
    for (const auto& [host, shared] : host_wide) {
        Member whole;
        add_sums(whole, shared.series);
        for (Member& member : members) {
            if (member.host != host) continue;
            for (const auto& [id, value] : whole.sums) {
                if (id.labels.contains("event")) {
                    member.events.erase(id.labels.at("event"));
                } else if (!member.sums.contains(id) && id.labels.empty()) {
                    member.unobserved.insert(id.name);
                }
            }
        }
    }

    Spread spread{members.size()};
    for (const SeriesId& id : compared_series(run))
        add_row(spread, id, figures_of(members, [&](const Member& member) { return figure_of(member, id); }));
    const Figures waits =
        figures_of(members, [&](const Member& member) { return wait_of(member, all_polls); });
    const Figures spans = figures_of(members, [](const Member& member) { return member.elapsed_ns; });
    add_row(spread, {"wait_ns"}, waits);
    // One that was cut before its first interval has no length.
    add_row(spread, {"elapsed_ns"}, figures_of(members, [](const Member& member) {
                return member.elapsed_ns != 0 ? std::optional(member.elapsed_ns) : std::nullopt;
            }));

    spread.verdict = run.subject == Subject::functions ? "only verbs show who waits"
                                                       : doubt_about(waits, members, median_of(spans));
    if (spread.verdict.empty()) {
        spread.straggler = waits[0];
        spread.verdict =
            fmt::format("it waits least, {:.0f}% as long as the median of the others",
                        100 * static_cast<double>(waits[0].value) / median_of(std::span(waits).subspan(1)));
    }
    return spread;
}

}  // namespace verbstat::recording
