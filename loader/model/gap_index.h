// Finds out whether `health.unobserved` touches a series, in time that does not grow with the number of its
// entries.
#pragma once

#include "loader/model/report.h"

namespace verbstat {

class GapIndex {
public:
    explicit GapIndex(const std::vector<Unobserved>& gaps);

    // A series that lacks one of a gap's labels is a sum over it, and so is touched.
    [[nodiscard]] bool touches(const SeriesId& id) const;

private:
    using LabelNames = std::vector<std::string>;

    struct Group {
        std::vector<Labels> gaps;
        // The gaps with only the labels that some series shares with them, made when first needed.
        mutable std::map<LabelNames, std::set<Labels>> projections;
    };

    std::map<std::string, std::map<LabelNames, Group>> by_series_;
};

}  // namespace verbstat
