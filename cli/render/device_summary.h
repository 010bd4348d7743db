// One device at a glance, for a machine-wide run that -d has narrowed to it.
#pragma once

#include "cli/render/grid.h"
#include "loader/model/report.h"

namespace verbstat {

// Empty for any other run.
std::string render_device_summary(const Report& report, const Painter& paint);

}  // namespace verbstat
