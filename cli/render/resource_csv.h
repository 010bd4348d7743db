// A listing with a row for each object.
#pragma once

#include "loader/model/report.h"

namespace verbstat {

// `columns` must have "object" and "device". Fields that it lacks, such as a driver's own, follow it.
std::string render_resource_csv(const Report& report, std::vector<std::string> columns);

}  // namespace verbstat
