// Instructions per cycle, wherever a report has both.
#pragma once

#include "loader/model/series.h"

namespace verbstat {

// Why a ratio of this count may mislead, or nothing.
std::string probe_caveat(const std::string& event, const EventCount& count);

void add_ipc(SeriesSet& series);

}  // namespace verbstat
