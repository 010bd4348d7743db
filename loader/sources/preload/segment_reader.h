// Reads a segment's bytes, which belong to an untrusted process that may be changing them.
#pragma once

#include <cstddef>
#include <span>

#include "loader/sources/cells/sheet.h"

namespace verbstat {

// Whatever does not make sense is declared as `unreadable_segments`. `bytes` is aligned to 8.
Reading read_segment(std::span<const std::byte> bytes, uint32_t pid);

uint64_t opens_started(std::span<const std::byte> bytes);

// Ends the life of every object that a process image left open.
void reap_leftovers(Sheets& sheets);

}  // namespace verbstat
