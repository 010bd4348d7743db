// Stands in for libefa. It answers with marks by which the caller can tell that its arguments arrived.

#include "stand_ins/efa.h"

int efadv_query_qp_wqs(ibv_qp* qp, uint32_t* send_queue, uint32_t* receive_queue, uint32_t size) {
    *send_queue = qp->qp_num;
    *receive_queue = size;
    return 0;
}
