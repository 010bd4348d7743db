// How the library reaches launchers and collectors, beyond their addresses in layout.h.
#pragma once

#include <cstdint>
#include <string_view>

// A process gets the launchers' addresses in this variable if its parent has cleared VERBSTAT_SOCKETS. It is
// the last entry, after one for LD_PRELOAD, and the library removes both before the program starts.
#define VS_CARRIED_VARIABLE "VERBSTAT_CARRIED_SOCKETS"

namespace verbstat::announce_protocol {

// Descriptors that wait in a socket count against the open files of each of the sending user's processes,
// usually 1,024. So two stopped listeners still leave a job room to pass descriptors of its own.
constexpr int kMaxWaitingSegments = 400;

// A listener touches its socket file at least this often. If its queue is full, a sender waits for room only
// while the last touch is recent, and never for longer than that counts as recent.
constexpr int64_t kHeartbeatNs = 500'000'000;
constexpr int64_t kMaxWaitNs = 2'000'000'000;

// A sender that finds no room sends the token alone to an abstract name: the listener's own, or its file's,
// with this suffix.
constexpr std::string_view kOverflowSuffix = "-overflow";

// A launcher's token with this suffix says that a program is about to start without the library. The
// descriptor, if there is one, is the program's file.
constexpr std::string_view kUnreachedSuffix = "-unreached";

}  // namespace verbstat::announce_protocol
