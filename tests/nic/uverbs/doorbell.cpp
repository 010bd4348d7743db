#include <unistd.h>

#include <cerrno>
#include <mutex>

#include "nic/engine.h"
#include "nic/uverbs/process.h"

// Does the adapter's work on one mlx5 QP in the caller's thread. The workloads that count their own polls
// call it after a post, so that their completions are there at once however busy the machine is.
NIC_EXPORT void nic_model_doorbell(uint32_t qp_number) {
    nic::State* state = nic::mapped_state();
    if (state == nullptr || state->settings.efa) return;
    const int before = errno;
    nic::Fabric fabric(*state, -1);
    fabric.local_pid = getpid();
    const std::lock_guard lock(fabric);
    nic::Object* qp = fabric.find(qp_number, nic::Kind::qp, fabric.local_pid);
    if (qp != nullptr && !state->settings.stall) nic::serve_mlx5(fabric, *qp);
    errno = before;
}
