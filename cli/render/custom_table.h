// A section for each series of a user's own, with whatever labels it has.
#pragma once

#include "cli/render/grid.h"
#include "loader/model/report.h"

namespace verbstat {

std::string render_custom_series(const Report& report, const Painter& paint);

}  // namespace verbstat
