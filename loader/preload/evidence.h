// The circumstances of each kind of failure, recorded when it first happens.
#pragma once

#include "loader/preload/effects.h"

namespace verbstat::preload {

// Counts the failure, and says whether this thread has not had one like it.
bool is_first_failure(uint64_t key);

// Adds the time.
void record_evidence(vs_evidence evidence);

vs_evidence evidence_of(const Call& call, uint64_t key);

}  // namespace verbstat::preload
