#include "loader/record/sums.h"

#include <algorithm>

namespace verbstat::recording {
namespace {

void extend_errors(std::vector<Finding>& sum, const std::vector<Finding>& later) {
    std::erase_if(sum, [](const Finding& finding) { return finding.standing; });
    if (later.empty()) return;
    std::map<SeriesId, size_t> places;
    for (size_t i = 0; i < sum.size(); ++i) places[{sum[i].what, sum[i].labels}] = i;
    for (const Finding& finding : later) {
        const auto place = places.find({finding.what, finding.labels});
        if (place == places.end() || finding.standing) {
            sum.push_back(finding);
            continue;
        }
        // Details such as `flushed` grow, so the later ones are the fuller.
        const uint64_t earlier = sum[place->second].count;
        sum[place->second] = finding;
        sum[place->second].count += earlier;
    }
}

}  // namespace

void extend(std::optional<Report>& sum, const Report& later) {
    if (!sum) {
        sum = later;
        return;
    }
    std::erase_if(sum->series, [](const auto& series) { return series.second.kind == Kind::gauge; });
    for (const auto& [id, value] : later.series) sum->series[id] += value;
    extend_errors(sum->errors, later.errors);
    sum->health = later.health;
    sum->elapsed = end_of(later) - sum->start;
}

Snapshot levels_of(const Snapshot& report) {
    Snapshot levels{.health = report.health};
    std::copy_if(report.series.begin(), report.series.end(),
                 std::inserter(levels.series, levels.series.end()),
                 [](const auto& series) { return series.second.kind == Kind::gauge; });
    std::copy_if(report.errors.begin(), report.errors.end(), std::back_inserter(levels.errors),
                 [](const Finding& finding) { return finding.standing; });
    return levels;
}

}  // namespace verbstat::recording
