// One of the table's sections, with a column for each of its figures.
#pragma once

#include "cli/render/sections.h"
#include "loader/model/report.h"

namespace verbstat {

// Nothing if it has no rows.
std::string render_section(const Section& section, const Report& report, const Labels& common,
                           const Painter& paint);

}  // namespace verbstat
