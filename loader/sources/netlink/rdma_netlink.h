// The kernel's own list of RDMA devices and resources. Reading it needs no privilege.
#pragma once

#include <map>

#include "loader/sources/netlink/socket.h"

namespace verbstat {

struct ListedQp {
    uint32_t number = 0;
    uint8_t type = 0;
    uint8_t state = 0;
    uint32_t task = 0;     // the thread that made it, if that is still there and in our PID namespace
    std::string consumer;  // empty for a process's
    std::optional<uint32_t> peer_qp;
};

class RdmaNetlink {
public:
    // Indexes by name.
    std::map<std::string, uint32_t> devices();
    // The driver is asked for each QP's state, which on some devices is a firmware command.
    std::vector<ListedQp> qps(uint32_t device);
    // Has the kernel go through every resource of the device, for a probe to see.
    void visit_resources(uint32_t device);

private:
    void dump(uint16_t command, uint32_t device, const netlink::Take& take);

    netlink::Socket socket_;
};

}  // namespace verbstat
