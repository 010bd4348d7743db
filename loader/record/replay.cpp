#include "loader/record/replay.h"

#include <fmt/core.h>

#include <set>

#include "loader/record/merge.h"
#include "loader/record/selection.h"
#include "loader/record/sums.h"
#include "loader/record/track.h"

namespace verbstat {

using recording::Track;
using std::chrono::nanoseconds;

namespace {

using ReplaySink = std::function<bool(Report)>;

// Options may ask for more time than a clock has.
Report::Time later_by(Report::Time time, nanoseconds span) {
    return span > Report::Time::max() - time ? Report::Time::max() : time + span;
}

std::vector<Track> open_tracks(const std::vector<std::string>& paths) {
    if (paths.empty()) throw UsageError("no recording is named", "give one with -i");
    if (std::count(paths.begin(), paths.end(), "-") > 1)
        throw UsageError("the standard input is named twice");
    std::vector<Track> tracks;
    tracks.reserve(paths.size());
    std::map<std::tuple<std::string, std::optional<int>, Report::Time>, const Track*> seen;
    const std::set<std::string> all(paths.begin(), paths.end());
    for (const std::string& path : paths) {
        if (all.contains(path + ".old"))
            throw UsageError(fmt::format("'{0}.old' is the run before '{0}'", path),
                             "use a glob that leaves it out, or compare the two with diff");
        const Track& track = tracks.emplace_back(path, paths.size() > 1);
        const recording::Header& header = track.header();
        const auto [twin, is_new] = seen.try_emplace({header.host, header.rank, header.created}, &track);
        if (!is_new)
            throw UsageError(
                fmt::format("{} and {} are the same recording", twin->second->name(), track.name()),
                "name it once, or it would count twice");
        if (header.run.subject != tracks.front().header().run.subject)
            throw UsageError(fmt::format("of {} and {}, one has functions and the other has verbs",
                                         tracks.front().name(), track.name()),
                             "report them apart");
    }
    return tracks;
}

}  // namespace

struct Replay::State {
    explicit State(const ReplayOptions& given)
        : options(given), filter(given.where), tracks(open_tracks(given.inputs)) {
        if (options.to && *options.to <= options.from.value_or(nanoseconds{}))
            throw UsageError("--to is not later than --from");
        choose_tracks();
        choose_run();
        choose_step();
    }

    void choose_tracks() {
        merges = tracks.size() > 1;
        std::erase_if(tracks, [&](const Track& track) {
            return !filter.admits(recording::identity_of(track.header().host, track.header().rank));
        });
        if (tracks.empty()) throw UsageError("--where leaves no host and rank to report");
        // The result does not depend on the order of the arguments.
        std::sort(tracks.begin(), tracks.end(), [](const Track& one, const Track& other) {
            return std::tie(one.header().rank, one.header().host, one.header().created) <
                   std::tie(other.header().rank, other.header().host, other.header().created);
        });
    }

    void choose_run() {
        run = tracks.front().header().run;
        if (options.by) run.split = recording::split_of(*options.by);
        for (const Track& track : tracks) {
            const recording::Header& header = track.header();
            filter.check(header.run, track.name());
            if (merges) run = recording::merge_runs(std::move(run), header.run);
            if (options.by) {
                recording::check_split(run.split, header.run, track.name());
            } else {
                run.split = recording::common_split(std::move(run.split), header.run.split);
            }
            for (const MetricDefinition& metric : header.metrics) {
                if (std::none_of(metrics.begin(), metrics.end(),
                                 [&](const MetricDefinition& known) { return known.name == metric.name; }))
                    metrics.push_back(metric);
            }
        }
    }

    void choose_step() {
        bool all_show = true;
        for (const Track& track : tracks) {
            const nanoseconds recorded = track.header().interval;
            if (options.interval && *options.interval < recorded)
                throw UsageError(
                    fmt::format("{} has intervals of {} ms, which cannot be divided", track.name(),
                                std::chrono::duration<double, std::milli>(recorded).count()),
                    "give -I that much or more");
            step = std::max(step, options.interval.value_or(recorded));
            all_show = all_show && track.header().shows_intervals;
        }
        shows_intervals = !options.total_only && (all_show || options.all_intervals || options.interval);
    }

    void find_window() {
        origin = Report::Time::max();
        for (Track& track : tracks) origin = std::min(origin, track.start());
        if (!options.from && !options.to) return;
        const recording::Window window{later_by(origin, options.from.value_or(nanoseconds{})),
                                       later_by(origin, options.to.value_or(nanoseconds::max()))};
        for (Track& track : tracks) track.limit(window);
        origin = window.from;
    }

    [[nodiscard]] Report piece_of(const Track& track, Report report, Report::Type type) const {
        Report piece = track.dressed(std::move(report), type);
        filter.apply(piece);
        recording::regroup(piece, run.split);
        return piece;
    }

    [[nodiscard]] Report combine(std::vector<Report> pieces) const {
        if (merges) return recording::merge(std::move(pieces), run);
        Report report = std::move(pieces.front());
        Labels identity = recording::identity_of(report.host, report.rank);
        std::erase_if(identity,
                      [&](const auto& label) { return !recording::contains(run.split, label.first); });
        if (identity.empty()) return report;
        for (const auto& [id, value] : std::exchange(report.series, {})) {
            SeriesId labelled = id;
            labelled.labels.insert(identity.begin(), identity.end());
            report.series[std::move(labelled)] += value;
        }
        return report;
    }

    // The sum of the track's intervals that belong before `end`.
    std::optional<Report> take_until(Track& track, Report::Time end) const {
        std::optional<Report> sum;
        for (const Report* next = nullptr;
             (next = track.peek()) != nullptr && recording::middle_of(*next) < end;) {
            recording::extend(sum, track.take());
            // The next whole interval cannot belong here, so a pipe need not be waited for. A short last one
            // may, and a merged step must not come twice.
            if (recording::end_of(*sum) + (merges ? nanoseconds{} : track.header().interval / 4) >= end)
                break;
        }
        return sum;
    }

    // A track with no interval in a step still has its losses, and its gauges if it goes on.
    static Report standing_in(Track& track, const Report& so_far, Report::Time start, Report::Time end) {
        if (track.peek() == nullptr) return {{.health = so_far.health}, {}, {}, {}, {}, {}, start};
        return {recording::levels_of(so_far), {}, {}, {}, {}, {}, start, end - start};
    }

    std::optional<Report> next_step() {
        Report::Time first = Report::Time::max();
        for (Track& track : tracks) {
            if (const Report* next = track.peek()) first = std::min(first, recording::middle_of(*next));
        }
        if (first == Report::Time::max()) return std::nullopt;
        const Report::Time start = first - (first - origin) % step;
        const Report::Time end = later_by(start, step);
        std::vector<Report> pieces;
        for (Track& track : tracks) {
            std::optional<Report> sum = take_until(track, end);
            if (const auto& so_far = track.so_far(); !sum && so_far)
                sum = standing_in(track, *so_far, start, end);
            if (sum) pieces.push_back(piece_of(track, std::move(*sum), Report::interval));
        }
        Report report = combine(std::move(pieces));
        if (merges) {
            // Recordings are out of step, and the whole span of their intervals would understate every rate.
            // A late interval also covers the steps that it left empty.
            const bool goes_on = std::any_of(tracks.begin(), tracks.end(),
                                             [](Track& track) { return track.peek() != nullptr; });
            const Report::Time stop = goes_on ? end : std::min(recording::end_of(report), end);
            report.start = std::min(start, std::max(reached, report.start));
            report.elapsed = stop - report.start;
            reached = stop;
        }
        return report;
    }

    std::optional<Report> next_interval() {
        Track& track = tracks.front();
        if (merges || step != track.header().interval) return next_step();
        if (track.peek() == nullptr) return std::nullopt;
        std::vector<Report> pieces;
        pieces.push_back(piece_of(track, track.take(), Report::interval));
        return combine(std::move(pieces));
    }

    Report total() {
        std::vector<Report> pieces;
        for (Track& track : tracks) {
            if (auto total = track.total())
                pieces.push_back(piece_of(track, std::move(*total), Report::total));
        }
        if (pieces.empty())
            throw UsageError("no interval lies between --from and --to",
                             "widen them, or record with a shorter -I");
        return combine(std::move(pieces));
    }

    void play(const ReplaySink& sink) {
        find_window();
        while (auto interval = shows_intervals ? next_interval() : std::nullopt) {
            if (!sink(std::move(*interval))) return;
        }
        if (!sink(total())) return;
        for (Track& track : tracks) track.expect_end();
    }

    ReplayOptions options;
    recording::Filter filter;
    std::vector<Track> tracks;
    bool merges = false;
    Run run;
    std::vector<MetricDefinition> metrics;
    nanoseconds step{};
    bool shows_intervals = false;
    Report::Time origin;
    Report::Time reached;  // by the merged intervals
};

Replay::Replay(const ReplayOptions& options) : state_(std::make_unique<State>(options)) {}

Replay::~Replay() = default;

const Run& Replay::run() const { return state_->run; }

const std::vector<MetricDefinition>& Replay::metrics() const { return state_->metrics; }

void Replay::play(const std::function<bool(Report)>& sink) { state_->play(sink); }

}  // namespace verbstat
