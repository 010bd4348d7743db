// The kernel's own list of RDMA devices and resources. Reading it needs no privilege.
#pragma once

#include <chrono>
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
    // A `sparing` one repeats its last list of QPs, so as to spend at most a twentieth of the time on asking.
    explicit RdmaNetlink(bool sparing = false) : sparing_(sparing) {}

    // Indexes by name.
    std::map<std::string, uint32_t> devices();
    // The driver is asked for each QP's state, which on some devices is a firmware command.
    std::vector<ListedQp> qps(uint32_t device);
    // Has the kernel go through every resource of the device, for a probe to see.
    void visit_resources(uint32_t device);

private:
    void dump(uint16_t command, uint32_t device, const netlink::Take& take);

    struct Listing {
        std::chrono::steady_clock::time_point good_until;
        std::vector<ListedQp> qps;
    };

    bool sparing_;
    netlink::Socket socket_;
    std::map<uint32_t, Listing> listings_;
};

}  // namespace verbstat
