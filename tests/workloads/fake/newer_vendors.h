// Functions of libefa and libmlx5 that are newer than Debian 12's, with the symbol versions that they have
// there.
#pragma once

#include <infiniband/verbs.h>

extern "C" {

// This one takes each queue to be a number.
int efadv_query_qp_wqs(ibv_qp* qp, uint32_t* send_queue, uint32_t* receive_queue, uint32_t size);

ibv_mr* mlx5dv_reg_dmabuf_mr(ibv_pd* pd, uint64_t offset, size_t length, uint64_t iova, int fd, int access,
                             int mlx5_access);
}
