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

// Whatever does not make sense is declared as `unreadable_segments`. `bytes` is aligned to 8. With `used`,
// nothing past it is read, and a cell whose device or caller is recorded there waits for a later reading.
Reading read_segment(std::span<const std::byte> bytes, const SegmentOwner& owner, Namer& namer,
                     std::optional<size_t> used = std::nullopt);

// Where the segment says that its records end.
size_t used_bytes(std::span<const std::byte> bytes);

uint64_t opens_started(std::span<const std::byte> bytes);

}  // namespace verbstat
