// Finding what a probe costs outside its own readings, by measuring empty functions.
#pragma once

#include "loader/sources/pmu/gauges.h"
#include "loader/sources/uprobe/uprobe_links.h"

namespace verbstat {

// Probes this process's own empty functions.
void attach_user_trials(const bpf_program* program, std::vector<Attachment>& attachments);
void run_user_trial();

// From the trials that have been run.
void settle_tolls(const Gauges& gauges, vs_meter_state& state);

}  // namespace verbstat
