// The messages that answer one netlink request.
#pragma once

#include "loader/sources/netlink/socket.h"

namespace verbstat::netlink {

// Passes on each message with this sequence number, from as many datagrams as it takes. Returns 0 or the
// kernel's errno; or nothing for a dump that has stalled, after which the socket takes no other.
std::optional<int> read_reply(const std::function<std::string_view()>& receive, uint32_t sequence,
                              const Take& take);

}  // namespace verbstat::netlink
