#pragma once

#include "nic/fabric.h"

namespace nic {

// What to add to the counts of a QP, SRQ or WQ so that they say what its program has done: WRs that the
// adapter has yet to take, less CQEs that the program has yet to poll. An EFA CQ does not show which those
// are.
Counts pending(const Fabric& fabric, const Object& queue);

}  // namespace nic
