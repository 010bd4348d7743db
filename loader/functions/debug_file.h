// The separate files that hold what was stripped from a program or library.
#pragma once

#include "loader/functions/locate.h"

namespace verbstat {

// By build id, or by debug link. Its `file` is null if there is none that matches.
LocatedFile find_debug_file(const LocatedFile& stripped);

// The file to which dwz has moved what several debug files share, given their .gnu_debugaltlink.
LocatedFile find_shared_debug_file(const LocatedFile& debug, const std::string& link);

}  // namespace verbstat
