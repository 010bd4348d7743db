// What the parts of the preloaded library share within a process.
#pragma once

#include <dlfcn.h>

#include "nic/fabric.h"

// Starts the definition of a function that replaces libc's.
#define NIC_EXPORT extern "C" [[gnu::visibility("default")]]

// The definition that this library's own hides.
#define NIC_NEXT(function)                                                                           \
    ([] {                                                                                            \
        static const auto next = reinterpret_cast<decltype(&function)>(dlsym(RTLD_NEXT, #function)); \
        return next;                                                                                 \
    }())

namespace nic {

// Null until the process, or the one from which it was forked, has opened a device.
State* mapped_state();

}  // namespace nic
