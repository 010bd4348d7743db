// Handing a new segment to whoever launched the program.
#pragma once

namespace verbstat::preload {

// Sends the descriptor without waiting for anyone. With -1, it says that there will be no segment.
// Needs the lock.
void announce(int segment);

}  // namespace verbstat::preload
