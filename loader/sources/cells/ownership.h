// Each fact has one owner, so that what two sources both saw is counted once.
#pragma once

#include "loader/sources/cells/sheet.h"

namespace verbstat {

// The processes that have the preload library, each with the number of device opens that it has begun.
using PreloadedProcesses = std::map<uint32_t, uint64_t>;

struct Owned {
    Sheets sheets;
    // Processes that the kernel saw open a device more often than the library did.
    std::map<uint32_t, std::string> unreached;
};

// A preloaded process's calls are the library's. Objects are the kernel's, except on a device where it
// has seen none of that type: mlx5 makes address handles on InfiniBand without it.
Owned assign_owners(Sheets preload, const Sheets& kernel, const PreloadedProcesses& preloaded);

}  // namespace verbstat
