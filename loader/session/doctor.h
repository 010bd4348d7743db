// What will work on this machine, found by trying.
#pragma once

#include "loader/model/checkup.h"

namespace verbstat {

Checkup run_checkup();

}  // namespace verbstat
