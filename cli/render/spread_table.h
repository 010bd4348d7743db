// The table's comparison of a job's ranks or hosts.
#pragma once

#include "cli/render/grid.h"
#include "loader/model/report.h"

namespace verbstat {

std::string render_spread(const Spread& spread, const Run& run, const Painter& paint);

// A time, a size or a count, as the series' name says. It is not negative.
std::string amount_of(const SeriesId& id, long double amount);

}  // namespace verbstat
