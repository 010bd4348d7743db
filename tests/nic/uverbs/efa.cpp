// The EFA driver. The rings are device pages, which libefa maps at the offsets given here.
#include <fcntl.h>
#include <rdma/efa-abi.h>

#include <utility>

#include "nic/efa_queue.h"
#include "nic/uverbs/handlers.h"

namespace nic::efa {
namespace {

constexpr uint32_t kMaxReceiveDescriptors = 32768;

// Hands out the pages of an object's window in turn, all zeroed.
class Window {
public:
    Window(const Command& command, Object& object) : next_(window_of(object.handle)) {
        object.memory.pid = Memory::kDevicePages;
        fallocate(command.fabric.file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, next_, kWindowSize);
    }
    uint64_t take(uint64_t bytes) { return std::exchange(next_, next_ + pages_of(0, bytes) * kPageSize); }
    Ring take_ring(uint32_t bytes, uint32_t stride) {
        return {take(bytes), take(kPageSize), bytes / stride, stride};
    }

private:
    uint64_t next_;
};

}  // namespace

void get_context(Command& command) {
    command.put(UVERBS_ATTR_UHW_OUT,
                efa_ibv_alloc_ucontext_resp{.cmds_supp_udata_mask = EFA_USER_CMDS_SUPP_UDATA_QUERY_DEVICE |
                                                                    EFA_USER_CMDS_SUPP_UDATA_CREATE_AH,
                                            .sub_cqs_per_cq = 1,
                                            .inline_buf_size = sizeof(SendWqe::buffers),
                                            .max_llq_size = kMaxSendWrs * sizeof(SendWqe),
                                            .max_tx_batch = 16,
                                            .min_sq_wr = 32});
}

void query_device(Command& command) {
    command.put(UVERBS_ATTR_UHW_OUT,
                efa_ibv_ex_query_device_resp{.max_sq_wr = kMaxSendWrs,
                                             .max_rq_wr = kMaxReceiveDescriptors,
                                             .max_sq_sge = 2,
                                             .max_rq_sge = 3,
                                             .max_rdma_size = 1 << 30,
                                             .device_caps = EFA_QUERY_DEVICE_CAPS_RDMA_READ |
                                                            EFA_QUERY_DEVICE_CAPS_RNR_RETRY |
                                                            EFA_QUERY_DEVICE_CAPS_CQ_WITH_SGID});
}

Object& create_cq(Command& command, uint32_t entries) {
    refuse_unless(entries > 0 && entries <= kMaxCqEntries, EINVAL);
    const uint32_t stride = command.get<efa_ibv_create_cq>(UVERBS_ATTR_UHW_IN).cq_entry_size;
    Object& cq = command.create_at(UVERBS_ATTR_CREATE_CQ_HANDLE, Kind::cq);
    cq.completions = Window(command, cq).take_ring(entries * stride, stride);
    command.put(UVERBS_ATTR_UHW_OUT,
                efa_ibv_create_cq_resp{.q_mmap_key = cq.completions.start,
                                       .q_mmap_size = pages_of(0, entries * stride) * kPageSize,
                                       .cq_idx = static_cast<uint16_t>(cq.number)});
    command.put(UVERBS_ATTR_CREATE_CQ_RESP_CQE, entries);
    return cq;
}

Object& create_qp(Command& command, uint32_t pd, ibv_qp_type type) {
    refuse_unless(type == IBV_QPT_UD || type == IBV_QPT_DRIVER, EOPNOTSUPP);
    const auto request = command.get<efa_ibv_create_qp>(UVERBS_ATTR_UHW_IN);
    refuse_unless(uint64_t{request.sq_ring_size} + request.rq_ring_size <= kWindowSize - 4 * kPageSize,
                  EINVAL);
    Object& qp = command.create_at(UVERBS_ATTR_CREATE_QP_HANDLE, Kind::qp, pd);
    qp.qp.transport = type == IBV_QPT_UD ? Transport::ud : Transport::srd;
    qp.qp.rnr_retry = 7;  // for ever, unless the program says otherwise
    Window window(command, qp);
    qp.sends = window.take_ring(request.sq_ring_size, sizeof(SendWqe));
    qp.receives = window.take_ring(request.rq_ring_size, sizeof(ReceiveDescriptor));
    command.put(UVERBS_ATTR_UHW_OUT,
                efa_ibv_create_qp_resp{.rq_mmap_key = qp.receives.start,
                                       .rq_mmap_size = pages_of(0, request.rq_ring_size) * kPageSize,
                                       .rq_db_mmap_key = qp.receives.doorbell,
                                       .sq_db_mmap_key = qp.sends.doorbell,
                                       .llq_desc_mmap_key = qp.sends.start});
    return qp;
}

}  // namespace nic::efa
