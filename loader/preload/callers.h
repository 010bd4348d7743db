// The places in the program that make objects.
#pragma once

#include <cstdint>

namespace verbstat::preload {

// The index of the caller's record, made at first use, or 0. Call it without the lock: it may take the
// loader's.
uint32_t caller_index(const void* return_address);

}  // namespace verbstat::preload
