// The table's explanations of what is wrong.
#pragma once

#include "cli/render/grid.h"
#include "loader/model/report.h"

namespace verbstat {

// ", 3 times, since 12:00:00", to end a headline.
std::string how_often_and_when(const Finding& finding);

std::string render_findings(const std::vector<Finding>& findings, const Painter& paint);

}  // namespace verbstat
