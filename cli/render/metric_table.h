// The table's section for metrics, but for ipc, which has a place among its events.
#pragma once

#include "cli/render/grid.h"
#include "loader/model/report.h"

namespace verbstat {

std::string render_metrics(const Report& report, const Labels& common, const Painter& paint);

}  // namespace verbstat
