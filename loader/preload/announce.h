// Telling launchers and collectors of a new segment, or of a program that will have none.
#pragma once

#include <string_view>

namespace verbstat::preload {

// With -1, it says that there will be no segment. It waits only for a listener that is running and whose
// queue is full. Needs the lock.
void announce(int segment);

// The launchers of this process, as VERBSTAT_SOCKETS lists them. These two are safe after vfork.
std::string_view launchers();
// The program is a descriptor of its file, or -1.
void announce_unreached(int program);

}  // namespace verbstat::preload
