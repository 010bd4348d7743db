#pragma once

#include <infiniband/verbs.h>

// Only the NIC model defines it.
extern "C" [[gnu::weak]] void nic_model_doorbell(uint32_t qp_number);

// On the NIC model, makes the QP's requests complete before this returns, unless they have to wait for the
// peer.
inline void ring_doorbell(const ibv_qp* qp) {
    if (nic_model_doorbell != nullptr) nic_model_doorbell(qp->qp_num);
}
