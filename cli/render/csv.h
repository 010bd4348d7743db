// Reports as one long table, for spreadsheets and pandas. docs/output.md describes the columns.
#pragma once

#include "loader/model/report.h"

namespace verbstat {

// A run's reports share their columns, and the first has the header.
std::string render_csv(const Report& report, bool with_header);

}  // namespace verbstat
