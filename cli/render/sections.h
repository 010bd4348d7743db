// Which series go where in the table.
#pragma once

#include <vector>

#include "cli/render/grid.h"
#include "loader/model/series.h"

namespace verbstat {

enum class Show {
    count,
    rate,
    bytes,
    byte_rate,
    duration,
    mean_time,
    median_time,
    tail_time,
    mean_size,
    median_size,
    largest_size,
    time_per_call,
    count_if_not_all,  // unless it equals the first column
    ratio
};

struct Column {
    const char* header;
    const char* series;
    Show show;
    const char* queue = nullptr;  // takes only the series with this `queue` label, which the row then lacks
};

struct Section {
    const char* title;
    std::vector<Column> columns;               // rows are sorted by the first
    bool (*takes)(const SeriesId&) = nullptr;  // null for every series that a column names
    Tone tone = Tone::plain;
    bool of_traffic = false;  // its rates are over the span that had traffic
};

// In the order of the page.
const std::vector<Section>& sections();

}  // namespace verbstat
