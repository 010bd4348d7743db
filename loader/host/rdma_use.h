// Tells helpers such as `sleep` and `ldconfig`, which cannot come to use RDMA, from programs that may.
#pragma once

#include "loader/host/fd.h"

namespace verbstat {

// False only if the file shows that the program has no verbs of its own, and neither loads libraries nor runs
// other programs. So it is true of a script, and of a file that cannot be read.
bool may_use_rdma(const Fd& program);

}  // namespace verbstat
