// The true state of open QPs. Drivers move a QP to the error state unasked, so only a query can tell.
#pragma once

#include "loader/sources/cells/namer.h"
#include "loader/sources/netlink/devices.h"
#include "loader/sources/netlink/rdma_netlink.h"

namespace verbstat {

// Corrects the QPs that other sources recorded. With `everyones`, adds the open ones that they did not.
// `device` is empty for all.
void update_qp_states(RdmaNetlink& netlink, const Devices& devices, std::vector<QueuePair>& qps,
                      bool everyones, const std::string& device, Namer& namer);

}  // namespace verbstat
