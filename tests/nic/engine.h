// The adapter proper: it takes WQEs, moves their data and writes CQEs.
#pragma once

#include <chrono>
#include <utility>

#include "nic/fabric.h"

namespace nic {

// Each does what is due on one QP or CQ, and returns whether there was anything.
bool serve_mlx5(Fabric& fabric, Object& object);
bool serve_efa(Fabric& fabric, Object& qp);

constexpr uint8_t kRetryForEver = 7;
constexpr uint64_t kMaxMessage = 1 << 30;

// Whether the QP's oldest request has been retried for this long. The first call starts the clock.
inline bool has_waited(Connection& qp, std::chrono::nanoseconds limit) {
    const int64_t now = std::chrono::steady_clock::now().time_since_epoch().count();
    if (qp.waiting_since_ns == 0) qp.waiting_since_ns = now;
    return now - qp.waiting_since_ns >= limit.count();
}

inline bool can_receive(const Object* qp) {
    return qp != nullptr && qp->qp.state >= IBV_QPS_RTR && qp->qp.state <= IBV_QPS_SQE;
}

}  // namespace nic
