#include "fake/newer_vendors.h"

#include <dlfcn.h>

#include <cerrno>

// It answers with marks by which the caller can tell that its arguments arrived.
int efadv_query_qp_wqs(ibv_qp* qp, uint32_t* send_queue, uint32_t* receive_queue, uint32_t size) {
    *send_queue = qp->qp_num;
    *receive_queue = size;
    return 0;
}

// Like the real one, it reaches the provider without passing through any function that a preloaded library
// has.
ibv_mr* mlx5dv_reg_dmabuf_mr(ibv_pd* pd, uint64_t offset, size_t length, uint64_t iova, int fd, int access,
                             int mlx5_access) {
    constexpr int data_direct = 1;
    if (mlx5_access != data_direct) {
        errno = EINVAL;
        return nullptr;
    }
    void* real = dlsym(dlopen("libibverbs.so.1", RTLD_NOW | RTLD_NOLOAD), "ibv_reg_dmabuf_mr");
    return reinterpret_cast<decltype(&ibv_reg_dmabuf_mr)>(real)(pd, offset, length, iova, fd, access);
}
