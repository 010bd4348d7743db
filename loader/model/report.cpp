#include "loader/model/report.h"

#include <algorithm>

namespace verbstat {

std::vector<Finding> difference(std::vector<Finding> now, const std::vector<Finding>& before) {
    std::map<SeriesId, uint64_t> counted;
    for (const Finding& finding : before) counted[{finding.what, finding.labels}] = finding.count;
    for (Finding& finding : now) {
        if (!finding.standing)
            finding.count -= std::min(finding.count, counted[{finding.what, finding.labels}]);
    }
    std::erase_if(now, [](const Finding& finding) { return finding.count == 0; });
    return now;
}

Durations Report::durations(const Labels& row) const {
    Labels member;
    for (const char* name : {"host", "rank"}) {
        if (const auto found = row.find(name); found != row.end()) member.insert(*found);
    }
    if (const auto own = member_durations.find(member); own != member_durations.end()) return own->second;
    return {elapsed, traffic && traffic->last > traffic->first ? traffic->last - traffic->first : elapsed};
}

}  // namespace verbstat
