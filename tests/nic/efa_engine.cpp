// Unlike an RC QP, an EFA QP lives on after an error completion.
#include <cstring>
#include <vector>

#include "nic/efa_queue.h"
#include "nic/engine.h"

namespace nic {
namespace {

using namespace efa;

// Far longer than the hardware's, so that a receiver on a busy machine is not taken for one that is not
// ready.
constexpr std::chrono::seconds kRnrPause(1);

// As libefa translates it.
ibv_wc_status verbs_status(Status status) {
    switch (status) {
        case kOk: return IBV_WC_SUCCESS;
        case kFlushed: return IBV_WC_WR_FLUSH_ERR;
        case kUnsupportedOperation: return IBV_WC_LOC_QP_OP_ERR;
        case kInvalidLkey: return IBV_WC_LOC_PROT_ERR;
        case kBadLength: return IBV_WC_LOC_LEN_ERR;
        case kBadRemoteAddress: return IBV_WC_REM_ACCESS_ERR;
        case kBadPeerQp: return IBV_WC_REM_INV_RD_REQ_ERR;
        case kReceiverNotReady: return IBV_WC_RNR_RETRY_EXC_ERR;
        case kBadRemoteLength: return IBV_WC_REM_INV_REQ_ERR;
    }
    return IBV_WC_GENERAL_ERR;
}

void complete(Fabric& fabric, Object& qp, Cqe cqe) {
    Object* cq = fabric.find(cqe.queue == kSendQueue ? qp.qp.send_cq : qp.qp.recv_cq, Kind::cq);
    if (cq == nullptr) return;
    Ring& ring = cq->completions;
    // The phase hands the entry over, so it changes only once the rest is there.
    cqe.qp = qp.number;
    cqe.phase = ring.index / ring.entries & 1;
    cq->memory.store(fabric, ring.slot(ring.index), cqe);
    cqe.phase ^= 1;
    cq->memory.store(fabric, ring.slot(ring.index++), cqe);
    ++qp.counts.completions[verbs_status(cqe.status)];
    if (cqe.queue == kSendQueue || cqe.status != kOk) return;
    ++qp.counts.receives;
    qp.counts.recv_bytes += cqe.length;
}

struct Receive {
    uint16_t request_id;
    std::vector<Segment> buffers;
};

Receive take_receive(const Fabric& fabric, Object& qp) {
    Receive receive{};
    ReceiveDescriptor descriptor{};
    do {
        descriptor = qp.memory.load<ReceiveDescriptor>(fabric, qp.receives.slot(qp.receives.index++)).value();
        receive.request_id = descriptor.request_id;
        receive.buffers.push_back({descriptor.key, descriptor.address, descriptor.length});
    } while (!descriptor.last && posted(fabric, qp, qp.receives) > 0);
    ++qp.counts.recv_wrs;
    return receive;
}

Status rdma_read(const Fabric& fabric, const SendWqe& wqe) {
    const auto& [remote, local] = wqe.buffers;
    if (remote.length != local.length) return kBadLength;
    std::vector<std::byte> payload(local.length);
    if (!dma_read(fabric, remote.segment(), IBV_ACCESS_REMOTE_READ, payload.data())) return kBadRemoteAddress;
    return dma_write(fabric, local.segment(), IBV_ACCESS_LOCAL_WRITE, payload.data()) ? kOk : kInvalidLkey;
}

Status send(Fabric& fabric, const Object& qp, Object& peer, const SendWqe& wqe) {
    std::vector<std::byte> payload(wqe.length());
    if (wqe.is_inline) std::memcpy(payload.data(), wqe.buffers, std::min(payload.size(), sizeof wqe.buffers));
    std::byte* next = payload.data();
    for (const Buffer& buffer : wqe.local_buffers()) {
        if (!dma_read(fabric, buffer.segment(), 0, std::exchange(next, next + buffer.length)))
            return kInvalidLkey;
    }
    const Receive receive = take_receive(fabric, peer);
    const uint32_t header = peer.qp.transport == Transport::ud ? kGrhSize : 0;
    const Scattered result = scatter(fabric, receive.buffers, header, payload);
    const Status failure = result == Scattered::too_long ? kBadLength : kInvalidLkey;
    complete(fabric, peer,
             {.request_id = receive.request_id,
              .status = result == Scattered::done ? kOk : failure,
              .queue = kReceiveQueue,
              .has_immediate = wqe.has_immediate,
              .length = static_cast<uint16_t>(header + payload.size()),
              .ah = kAddressHandle,
              .peer = static_cast<uint16_t>(qp.number),
              .immediate = wqe.immediate});
    return result == Scattered::done || qp.qp.transport == Transport::ud ? kOk : kBadRemoteLength;
}

// None while the request is being retried.
std::optional<Status> execute(Fabric& fabric, Object& qp, const SendWqe& wqe) {
    if (qp.qp.state == IBV_QPS_ERR) return kFlushed;
    if (wqe.opcode() == Opcode::other) return kUnsupportedOperation;
    if (wqe.length() > kMaxMessage) return kBadLength;
    const bool reliable = qp.qp.transport == Transport::srd;
    Object* peer = fabric.find(wqe.peer, Kind::qp);
    if (!can_receive(peer)) return reliable ? kBadPeerQp : kOk;
    if (wqe.operation == kRdmaRead) return rdma_read(fabric, wqe);
    if (posted(fabric, *peer, peer->receives) > 0) return send(fabric, qp, *peer, wqe);
    if (!reliable) return kOk;
    if (qp.qp.rnr_retry == kRetryForEver || !has_waited(qp.qp, kRnrPause * qp.qp.rnr_retry))
        return std::nullopt;
    return kReceiverNotReady;
}

}  // namespace

bool serve_efa(Fabric& fabric, Object& qp) {
    if (qp.kind != Kind::qp || (qp.qp.state != IBV_QPS_RTS && qp.qp.state != IBV_QPS_ERR)) return false;
    bool worked = false;
    for (uint16_t left = posted(fabric, qp, qp.sends); left > 0; --left, worked = true) {
        const SendWqe wqe = qp.memory.load<SendWqe>(fabric, qp.sends.slot(qp.sends.index)).value();
        const std::optional<Status> status = execute(fabric, qp, wqe);
        if (!status) break;
        ++qp.sends.index;
        qp.qp.waiting_since_ns = 0;
        qp.counts.add_request(wqe.opcode(), wqe.length());
        complete(fabric, qp,
                 {.request_id = wqe.request_id,
                  .status = *status,
                  .queue = kSendQueue,
                  .operation = wqe.operation});
    }
    for (; qp.qp.state == IBV_QPS_ERR && posted(fabric, qp, qp.receives) > 0; worked = true) {
        complete(
            fabric, qp,
            {.request_id = take_receive(fabric, qp).request_id, .status = kFlushed, .queue = kReceiveQueue});
    }
    return worked;
}

}  // namespace nic
