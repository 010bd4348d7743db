#include "cli/top/gaps.h"

#include <algorithm>

namespace verbstat::top {

Gaps::Gaps(const Health& health, const Run& run) {
    for (const Unobserved& entry : health.unobserved) {
        Gap gap{Place::of(entry.labels, run), {}, figures_of(entry.series, entry.labels, true)};
        if (gap.figures.none()) continue;
        if (entry.labels.contains("origin") && !entry.labels.contains("pid") &&
            !entry.labels.contains("consumer")) {
            gap.kernel = gap.scope.is_kernel();
            gap.scope.owner.clear();
        }
        std::vector<Gap>& known = by_owner_[gap.scope.owner];
        const auto same = std::ranges::find_if(
            known, [&](const Gap& other) { return other.scope == gap.scope && other.kernel == gap.kernel; });
        if (same != known.end()) {
            same->figures |= gap.figures;
        } else {
            known.push_back(std::move(gap));
        }
    }
}

Figures Gaps::of(const Place& place) const {
    Figures figures;
    for (const std::string& owner : {std::string(), place.owner}) {
        const auto known = by_owner_.find(owner);
        if (known == by_owner_.end()) continue;
        for (const Gap& gap : known->second) {
            const bool of_its_origin = !gap.kernel || place.owner.empty() || *gap.kernel == place.is_kernel();
            if (of_its_origin && gap.scope.contains(place)) figures |= gap.figures;
        }
    }
    return figures;
}

}  // namespace verbstat::top
