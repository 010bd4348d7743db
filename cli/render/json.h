// A report as one line of JSON. docs/output.md describes the keys.
#pragma once

#include "loader/model/report.h"

namespace verbstat {

std::string render_json(const Report& report);

}  // namespace verbstat
