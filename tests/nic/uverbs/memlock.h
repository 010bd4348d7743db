// The kernel's accounting of pinned pages, as in ib_umem_get.
#pragma once

#include "nic/fabric.h"

namespace nic {

// Refuses to pin these pages as well, with EPERM if RLIMIT_MEMLOCK is 0 and ENOMEM if they exceed it.
// CAP_IPC_LOCK lifts both.
void check_memlock(const Fabric& fabric, const Object& context, uint64_t pages);

// What this process has pinned through contexts that are open in other descriptions than the fabric's own.
uint64_t pinned_pages(const Fabric& fabric);

// A descriptor from which to read /proc/self/status, with these pages as its VmPin.
int open_status_with_pinned(uint64_t pages);

}  // namespace nic
