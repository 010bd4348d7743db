// The fake provider's QPs: their life, the classic posts, and what a request does.

#include <array>
#include <atomic>

#include "fake/provider.h"

namespace fake {
namespace {

// Numbers are never reused, so the table needs no lock, which a fork could leave held.
std::array<Qp*, 1 << 20> by_number;
std::atomic<uint32_t> next_number = 17;

ibv_wc_opcode completion_for(ibv_wr_opcode opcode) {
    static constexpr std::array opcodes{
        IBV_WC_RDMA_WRITE, IBV_WC_RDMA_WRITE, IBV_WC_SEND,      IBV_WC_SEND,    IBV_WC_RDMA_READ,
        IBV_WC_COMP_SWAP,  IBV_WC_FETCH_ADD,  IBV_WC_LOCAL_INV, IBV_WC_BIND_MW, IBV_WC_SEND};
    return opcodes.at(opcode);
}

void receive(const Qp& sender, const Request& request, ibv_wc_opcode opcode) {
    const bool datagram = sender.qp.qp_base.qp_type == IBV_QPT_UD;
    Qp& peer = *by_number.at(datagram ? request.destination : sender.peer);
    const ibv_qp& base = peer.qp.qp_base;
    ReceiveQueue& queue = base.srq ? inside<Srq>(base.srq).receives : peer.receives;
    insist(queue.waiting > 0, "a request found no receive");
    --queue.waiting;
    complete(base.recv_cq, peer, IBV_WC_SUCCESS, opcode, request.length + (datagram ? sizeof(ibv_grh) : 0));
}

int post_send(Qp& qp, ibv_send_wr* chain, ibv_send_wr** bad) {
    for (; chain; chain = chain->next) {
        if (!is_ready(qp) || chain->num_sge > static_cast<int>(qp.max_sge)) {
            *bad = chain;
            return is_ready(qp) ? ENOMEM : EINVAL;
        }
        Request request{chain->opcode, (chain->send_flags & IBV_SEND_SIGNALED) != 0, 0, chain->wr.rdma.rkey,
                        chain->wr.ud.remote_qpn};
        for (int i = 0; i < chain->num_sge; ++i) request.length += chain->sg_list[i].length;
        execute(qp, request);
    }
    return 0;
}

template <typename Attributes>
Qp* make_qp(ibv_pd* pd, const Attributes& attributes) {
    auto* qp = new Qp{};
    ibv_qp& base = qp->qp.qp_base;
    base.context = pd->context;
    base.qp_context = attributes.qp_context;
    base.pd = pd;
    base.send_cq = attributes.send_cq;
    base.recv_cq = attributes.recv_cq;
    base.srq = attributes.srq;
    base.qp_type = attributes.qp_type;
    base.qp_num = next_number++;
    qp->variant = static_cast<int>(base.qp_num % variants);
    qp->max_sge = attributes.cap.max_send_sge;
    qp->receives.max_sge = attributes.cap.max_recv_sge;
    return by_number.at(base.qp_num) = qp;
}

template <int device>
void set_ops(verbs_context& ops) {
    ops.create_qp_ex = [](ibv_context* context, ibv_qp_init_attr_ex* attributes) {
        check_device<device>(context);
        Qp* qp = make_qp(attributes->pd, *attributes);
        if (attributes->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS)
            set_batch_ops(*qp, attributes->send_ops_flags);
        return &qp->qp.qp_base;
    };
    ops.context.ops.post_send = [](ibv_qp* qp, ibv_send_wr* chain, ibv_send_wr** bad) {
        check_device<device>(qp->context);
        return post_send(inside<Qp>(qp), chain, bad);
    };
    ops.context.ops.post_recv = [](ibv_qp* qp, ibv_recv_wr* chain, ibv_recv_wr** bad) {
        check_device<device>(qp->context);
        return inside<Qp>(qp).receives.post(chain, bad);
    };
    ops.context.ops.post_srq_recv = [](ibv_srq* srq, ibv_recv_wr* chain, ibv_recv_wr** bad) {
        check_device<device>(srq->context);
        return inside<Srq>(srq).receives.post(chain, bad);
    };
}

}  // namespace

int ReceiveQueue::post(ibv_recv_wr* chain, ibv_recv_wr** bad) {
    for (; chain; chain = chain->next, ++waiting) {
        if (chain->num_sge > static_cast<int>(max_sge)) {
            *bad = chain;
            return EINVAL;
        }
    }
    return 0;
}

void execute(Qp& qp, const Request& request) {
    ibv_cq* cq = qp.qp.qp_base.send_cq;
    const ibv_wc_opcode opcode = completion_for(request.opcode);
    if (qp.failed) return complete(cq, qp, IBV_WC_WR_FLUSH_ERR, opcode, 0);
    if (opcode == IBV_WC_RDMA_WRITE && request.rkey != good_rkey) {
        qp.failed = true;
        return complete(cq, qp, IBV_WC_REM_ACCESS_ERR, opcode, 0);
    }
    if (opcode == IBV_WC_SEND) receive(qp, request, IBV_WC_RECV);
    if (request.opcode == IBV_WR_RDMA_WRITE_WITH_IMM) receive(qp, request, IBV_WC_RECV_RDMA_WITH_IMM);
    if (request.signalled) complete(cq, qp, IBV_WC_SUCCESS, opcode, request.length);
}

void set_queue_pair_ops(verbs_context& context) {
    (device_number(&context.context) == 0 ? set_ops<0> : set_ops<1>)(context);
}

}  // namespace fake

using fake::inside;
using fake::Qp;

extern "C" {

ibv_qp* ibv_create_qp(ibv_pd* pd, ibv_qp_init_attr* qp_init_attr) {
    return &fake::make_qp(pd, *qp_init_attr)->qp.qp_base;
}

ibv_qp_ex* ibv_qp_to_qp_ex(ibv_qp* qp) { return inside<Qp>(qp).extended ? &inside<Qp>(qp).qp : nullptr; }

int ibv_modify_qp(ibv_qp* qp, ibv_qp_attr* attr, int attr_mask) {
    Qp& own = inside<Qp>(qp);
    if (qp->state == IBV_QPS_RTS && attr->qp_state == IBV_QPS_INIT) return EINVAL;
    if (attr_mask & IBV_QP_DEST_QPN) own.peer = attr->dest_qp_num;
    qp->state = attr->qp_state;
    for (; qp->state == IBV_QPS_ERR && own.receives.waiting > 0; --own.receives.waiting) {
        fake::complete(qp->recv_cq, own, IBV_WC_WR_FLUSH_ERR, IBV_WC_RECV, 0);
    }
    if (own.extended) fake::swap_wr_complete(own);
    return 0;
}

int ibv_query_qp(ibv_qp* qp, ibv_qp_attr* attr, int /*attr_mask*/, ibv_qp_init_attr* /*init_attr*/) {
    attr->qp_state = qp->state;
    return 0;
}

int ibv_query_qp_data_in_order(ibv_qp* /*qp*/, ibv_wr_opcode /*op*/, uint32_t /*flags*/) { return 1; }
int ibv_query_ece(ibv_qp* /*qp*/, ibv_ece* /*ece*/) { return 0; }
int ibv_set_ece(ibv_qp* /*qp*/, ibv_ece* /*ece*/) { return 0; }
int ibv_attach_mcast(ibv_qp* /*qp*/, const ibv_gid* /*gid*/, uint16_t /*lid*/) { return 0; }
int ibv_detach_mcast(ibv_qp* /*qp*/, const ibv_gid* /*gid*/, uint16_t /*lid*/) { return 0; }

int ibv_destroy_qp(ibv_qp* qp) {
    fake::by_number.at(qp->qp_num) = nullptr;
    delete &inside<Qp>(qp);
    return 0;
}

}  // extern "C"
