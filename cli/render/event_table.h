// The table's sections for perf events, with a row for each event. Each is nothing if it has no rows.
#pragma once

#include "cli/render/grid.h"
#include "loader/model/report.h"

namespace verbstat {

std::string render_call_events(const Report& report, const Labels& common, const Painter& paint);
std::string render_event_totals(const Report& report, const Labels& common, const Painter& paint);

}  // namespace verbstat
