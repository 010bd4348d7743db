// One run's reports, added up over time.
#pragma once

#include "loader/model/report.h"

namespace verbstat::recording {

inline Report::Time end_of(const Report& report) { return report.start + report.elapsed; }
// An interval belongs to the span that its middle is in, which a late reading does not change.
inline Report::Time middle_of(const Report& report) { return report.start + report.elapsed / 2; }

// Counts add up. Gauges, standing errors and health are the later report's.
void extend(std::optional<Report>& sum, const Report& later);

// What of a report still holds after it.
Snapshot levels_of(const Snapshot& report);

}  // namespace verbstat::recording
