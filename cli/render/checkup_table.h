// The doctor's findings, for a person.
#pragma once

#include "loader/model/checkup.h"

namespace verbstat {

std::string render_table(const Checkup& checkup, bool colour);

}  // namespace verbstat
