// Which functions the debug information shows to be inlined somewhere.
#pragma once

#include <set>

#include "loader/functions/locate.h"

namespace verbstat {

struct Inlining {
    std::set<std::string> symbols;  // the name in the source, where no symbol is recorded
    std::set<uint64_t> addresses;   // of their copies that are not inlined
};

// Of a large file it reads the units that hold the `wanted` addresses, and only some of the others.
Inlining read_inlining(const LocatedFile& debug, const std::set<uint64_t>& wanted);

}  // namespace verbstat
