// The asynchronous events that mean trouble. The rest are only counted.
#pragma once

#include <algorithm>
#include <array>
#include <string_view>

namespace verbstat {

struct AsyncFault {
    std::string_view event;
    const char* hint;
};

inline constexpr auto kAsyncFaults = std::to_array<AsyncFault>({
    {"cq_err",
     "A CQ overran, or the device could not write to it. Poll it sooner, or make it as deep as all its "
     "queues."},
    {"qp_fatal", "The device put the QP in the error state, for a reason that no completion could carry."},
    {"qp_req_err",
     "The peer sent a request that this QP cannot serve, such as more reads at once than "
     "max_dest_rd_atomic."},
    {"qp_access_err",
     "The peer tried an access that its rkey, the region's range or the access flags do not allow."},
    {"path_mig_err", "The QP could not move to its alternate path."},
    {"srq_err", "The shared receive queue failed, and its QPs with it."},
    {"wq_fatal", "The work queue failed."},
    {"device_fatal", "The device failed or was removed; see the kernel log. Programs must open it again."},
    {"port_err", "The port went down. Check the cable, the switch and the network interface."},
});

// Null for a harmless event.
inline const char* async_hint(std::string_view event) {
    const auto* found = std::ranges::find(kAsyncFaults, event, &AsyncFault::event);
    return found != kAsyncFaults.end() ? found->hint : nullptr;
}

}  // namespace verbstat
