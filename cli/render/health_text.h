// What the table says about its own completeness.
#pragma once

#include "cli/render/grid.h"
#include "loader/model/report.h"
#include "loader/model/run.h"

namespace verbstat {

std::string render_losses(const Health& health, Subject subject, const Painter& paint);

// Sources that are not on, what could not be observed, and notes.
std::string render_remarks(const Report& report, const Painter& paint);

}  // namespace verbstat
