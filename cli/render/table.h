// A report for a person to read at a glance.
#pragma once

#include "loader/model/report.h"

namespace verbstat {

std::string render_table(const Report& report, bool colour);

}  // namespace verbstat
