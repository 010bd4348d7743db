// Reads a segment's bytes, which belong to an untrusted process that may be changing them.
#pragma once

#include <cstddef>
#include <span>

#include "loader/sources/cells/namer.h"

namespace verbstat {

struct SegmentOwner {
    uint32_t pid = 0;
    std::string cgroup;
};

// Whatever does not make sense is declared as `unreadable_segments`. `bytes` is aligned to 8.
Reading read_segment(std::span<const std::byte> bytes, const SegmentOwner& owner, Namer& namer);

uint64_t opens_started(std::span<const std::byte> bytes);

}  // namespace verbstat
