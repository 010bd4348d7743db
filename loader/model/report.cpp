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

}  // namespace verbstat
