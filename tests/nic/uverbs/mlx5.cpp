// The mlx5 driver. libmlx5 allocates the rings, and passes their addresses.
#include <rdma/mlx5_user_ioctl_cmds.h>

#include <bit>

#include "nic/mlx5_queue.h"
#include "nic/uverbs/handlers.h"

namespace nic::mlx5 {
namespace {

constexpr uint32_t kMaxQueueEntries = 32768;

uint64_t pages_of_ring(const Ring& ring) {
    return pages_of(ring.start, uint64_t{ring.entries} * ring.stride);
}

Transport transport_of(ibv_qp_type type, uint32_t flags) {
    if ((flags & MLX5_QP_FLAG_TYPE_DCT) != 0) return Transport::dct;
    if ((flags & MLX5_QP_FLAG_TYPE_DCI) != 0) return Transport::dci;
    switch (type) {
        case IBV_QPT_RC: return Transport::rc;
        case IBV_QPT_UC: return Transport::uc;
        case IBV_QPT_UD: return Transport::ud;
        default: return Transport::other;
    }
}

}  // namespace

void get_context(Command& command) {
    const auto request = command.get<mlx5_ib_alloc_ucontext_req_v2>(UVERBS_ATTR_UHW_IN);
    refuse_unless(command.settings.devx || (request.flags & MLX5_IB_ALLOC_UCTX_DEVX) == 0, EOPNOTSUPP);
    command.put(UVERBS_ATTR_UHW_OUT,
                mlx5_ib_alloc_ucontext_resp{
                    .qp_tab_size = kMaxObjects,
                    .bf_reg_size = 512,
                    .cache_line_size = 64,
                    .max_sq_desc_sz = 1024,
                    .max_rq_desc_sz = 512,
                    .max_send_wqebb = kMaxQueueEntries,
                    .max_recv_wr = kMaxQueueEntries,
                    .max_srq_recv_wr = kMaxQueueEntries,
                    .num_ports = 1,
                    .response_length = sizeof(mlx5_ib_alloc_ucontext_resp),
                    .cqe_version = 1,
                    .cmds_supp_uhw = MLX5_USER_CMDS_SUPP_UHW_QUERY_DEVICE | MLX5_USER_CMDS_SUPP_UHW_CREATE_AH,
                    .log_uar_size = std::countr_zero(kPageSize),
                    .num_uars_per_page = 1});
}

void query_device(Command& command) {
    command.put(UVERBS_ATTR_UHW_OUT,
                mlx5_ib_query_device_resp{.response_length = sizeof(mlx5_ib_query_device_resp)});
}

Object& create_cq(Command& command, uint32_t entries) {
    refuse_unless(entries < 1 << 22, EINVAL);
    const auto request = command.get<mlx5_ib_create_cq>(UVERBS_ATTR_UHW_IN);
    const Ring ring{request.buf_addr, request.db_addr, std::bit_ceil(entries + 1), request.cqe_size};
    Object& cq = command.create_at(UVERBS_ATTR_CREATE_CQ_HANDLE, Kind::cq, 0, pages_of_ring(ring));
    cq.completions = ring;
    cq.memory.store(command.fabric, ring.doorbell + kArmWord, kNotArmed);
    command.put(UVERBS_ATTR_UHW_OUT, mlx5_ib_create_cq_resp{cq.number});
    command.put(UVERBS_ATTR_CREATE_CQ_RESP_CQE, ring.entries - 1);
    return cq;
}

Object& create_qp(Command& command, uint32_t pd, ibv_qp_type type) {
    const auto request = command.get<mlx5_ib_create_qp>(UVERBS_ATTR_UHW_IN);
    const Transport transport = transport_of(type, request.flags);
    // The receive queue comes first in the buffer.
    const Ring receives{request.buf_addr, request.db_addr + MLX5_RCV_DBR * sizeof(__be32),
                        request.rq_wqe_count, 1U << request.rq_wqe_shift};
    const Ring sends{receives.start + uint64_t{receives.entries} * receives.stride,
                     request.db_addr + MLX5_SND_DBR * sizeof(__be32),
                     transport == Transport::other ? 0 : request.sq_wqe_count, MLX5_SEND_WQE_BB};
    const uint64_t size = sends.start - receives.start + uint64_t{sends.entries} * sends.stride;
    Object& qp =
        command.create_at(UVERBS_ATTR_CREATE_QP_HANDLE, Kind::qp, pd, pages_of(receives.start, size));
    qp.receives = receives;
    qp.sends = sends;
    qp.qp.transport = transport;
    qp.qp.user_index = request.uidx;
    command.output(UVERBS_ATTR_UHW_OUT);
    return qp;
}

void create_srq(Command& command) {
    const auto request = command.get<mlx5_ib_create_srq>(UVERBS_ATTR_UHW_IN);
    const auto buffers = command.get<uint32_t>(UVERBS_ATTR_CREATE_SRQ_MAX_SGE);
    const uint32_t wqe_size =
        sizeof(mlx5_wqe_srq_next_seg) + std::max(buffers, 1U) * sizeof(mlx5_wqe_data_seg);
    const Ring ring{.start = request.buf_addr,
                    .doorbell = request.db_addr,
                    .entries = std::bit_ceil(command.get<uint32_t>(UVERBS_ATTR_CREATE_SRQ_MAX_WR) + 1),
                    .stride = std::bit_ceil(wqe_size),
                    .linked = true};
    Object& srq = command.create_at(UVERBS_ATTR_CREATE_SRQ_HANDLE, Kind::srq,
                                    command.handle(UVERBS_ATTR_CREATE_SRQ_PD_HANDLE), pages_of_ring(ring));
    srq.receives = ring;
    srq.qp.capacity.max_recv_sge = buffers;
    command.put(UVERBS_ATTR_CREATE_SRQ_RESP_MAX_WR, ring.entries - 1);
    command.put(UVERBS_ATTR_CREATE_SRQ_RESP_MAX_SGE, buffers);
    command.put(UVERBS_ATTR_UHW_OUT, mlx5_ib_create_srq_resp{srq.number});
}

void query_srq(Command& command) {
    const Object& srq =
        command.object(command.get<ib_uverbs_query_srq>(UVERBS_ATTR_CORE_IN).srq_handle, Kind::srq);
    command.put(UVERBS_ATTR_CORE_OUT,
                ib_uverbs_query_srq_resp{srq.receives.entries - 1, srq.qp.capacity.max_recv_sge});
}

// A WQ takes receives, but no packet ever comes for them.
void create_wq(Command& command) {
    const auto request = command.get<mlx5_ib_create_wq>(UVERBS_ATTR_UHW_IN);
    const uint32_t cq = command.object_at(UVERBS_ATTR_CREATE_WQ_CQ_HANDLE, Kind::cq).handle;
    const Ring ring{request.buf_addr, request.db_addr, request.rq_wqe_count, 1U << request.rq_wqe_shift};
    Object& wq = command.create_at(UVERBS_ATTR_CREATE_WQ_HANDLE, Kind::wq,
                                   command.handle(UVERBS_ATTR_CREATE_WQ_PD_HANDLE), pages_of_ring(ring));
    wq.receives = ring;
    command.use(wq.qp.recv_cq = cq);
    command.put(UVERBS_ATTR_CREATE_WQ_RESP_MAX_WR, ring.entries);
    command.put(UVERBS_ATTR_CREATE_WQ_RESP_MAX_SGE, command.get<uint32_t>(UVERBS_ATTR_CREATE_WQ_MAX_SGE));
    command.put(UVERBS_ATTR_CREATE_WQ_RESP_WQ_NUM, wq.number);
    command.put(UVERBS_ATTR_UHW_OUT, mlx5_ib_create_wq_resp{sizeof(mlx5_ib_create_wq_resp)});
}

// The adapter reads doorbell records and never this page, so all UARs share one.
void alloc_uar(Command& command) {
    const Object& uar = command.create_at(MLX5_IB_ATTR_UAR_OBJ_ALLOC_HANDLE, Kind::other);
    command.put(MLX5_IB_ATTR_UAR_OBJ_ALLOC_MMAP_OFFSET, window_of(0));
    command.put(MLX5_IB_ATTR_UAR_OBJ_ALLOC_MMAP_LENGTH, uint32_t{kPageSize});
    command.put(MLX5_IB_ATTR_UAR_OBJ_ALLOC_PAGE_ID, uar.number);
}

}  // namespace nic::mlx5
