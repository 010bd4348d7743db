#pragma once

#include "nic/fabric.h"

namespace nic {

// Prints the model's counts as one JSON object. tests/support/nic.py describes its members.
void print_counts(const Fabric& fabric);

}  // namespace nic
