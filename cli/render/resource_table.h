#pragma once

#include "cli/render/grid.h"
#include "loader/model/report.h"

namespace verbstat {

std::string render_resources(const Report& report, const Painter& paint);

}  // namespace verbstat
