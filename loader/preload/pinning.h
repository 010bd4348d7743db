// What the memlock limit had to do with a call that failed.
#pragma once

#include "loader/preload/effects.h"

namespace verbstat::preload {

// Fills in the evidence, if the call asked the kernel to pin the process's own memory.
void describe_pinning(const Call& call, int error, vs_evidence& evidence);

}  // namespace verbstat::preload
