// Listings from netlink.
#pragma once

#include "loader/sources/resources/listing.h"

namespace verbstat::resources {

using Connect = std::function<std::unique_ptr<netlink::Transport>()>;

Listing dump(const Connect& connect, uint32_t device, const ObjectType& type);

}  // namespace verbstat::resources
