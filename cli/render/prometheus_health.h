// The part of a Prometheus page that alerts rest on. Prometheus sees no increase in a series' first sample,
// so whatever counts errors has to be there before the first one.
#pragma once

#include "cli/render/prometheus.h"
#include "cli/render/prometheus_text.h"

namespace verbstat::prometheus {

// Those that the report names, and those of the options.
std::set<std::string> devices_of(const Report& report, const PageOptions& options);

// The error series that the report lacks, at zero. What was not observed is left out.
SeriesSet absent_errors(const Report& report, const std::set<std::string>& devices);

void add_health(Page& page, const Report& report, const std::set<std::string>& devices);

}  // namespace verbstat::prometheus
