/* SPDX-License-Identifier: GPL-2.0 */
// The data path. The posts have the shape of mlx5's.
#pragma once

#include <rdma/ib_verbs.h>

int vsdev_post_send(struct ib_qp* qp, const struct ib_send_wr* wr, const struct ib_send_wr** bad, bool drain);
int vsdev_post_recv(struct ib_qp* qp, const struct ib_recv_wr* wr, const struct ib_recv_wr** bad, bool drain);
int vsdev_poll_cq(struct ib_cq* cq, int room, struct ib_wc* wc);
int vsdev_req_notify_cq(struct ib_cq* cq, enum ib_cq_notify_flags flags);

// The kernel's `inline` implies notrace. Taking the address of one of these therefore yields a jump that
// neither fentry nor a kprobe can attach to.
static inline int vsdev_post_send_nodrain(struct ib_qp* qp, const struct ib_send_wr* wr,
                                          const struct ib_send_wr** bad) {
    return vsdev_post_send(qp, wr, bad, false);
}

static inline int vsdev_post_recv_nodrain(struct ib_qp* qp, const struct ib_recv_wr* wr,
                                          const struct ib_recv_wr** bad) {
    return vsdev_post_recv(qp, wr, bad, false);
}
