// The labels that begin each row of the table, and the order that they put rows in.
#pragma once

#include "cli/render/grid.h"
#include "loader/model/series.h"

namespace verbstat {

// Empty if there is none.
std::string label(const Labels& labels, const std::string& name);

// Whether the row is of an event that counts nanoseconds.
bool is_of_clock(const Labels& labels);

// The labels that have one value throughout, which a title gives once.
Labels common_labels(const SeriesSet& series);

// Whose a row is, outermost first. Numbers are in order, since length comes first.
using NaturalOrder = std::vector<std::pair<size_t, std::string>>;
NaturalOrder owner_order(const Labels& labels);

// A grid with a column for each label of the built-in series, and a row's cells for them.
Grid labelled_grid();
std::vector<std::string> label_cells(const Labels& labels, const Labels& common);

}  // namespace verbstat
