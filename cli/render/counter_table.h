#pragma once

#include "cli/render/grid.h"
#include "loader/model/report.h"

namespace verbstat {

// The devices' own counters, and the sets of them that QPs are bound to.
std::string render_counters(const Report& report, const Labels& common, const Painter& paint);

}  // namespace verbstat
