#include "nccl/connection.h"

#include <infiniband/mlx5dv.h>

#include <algorithm>
#include <atomic>

namespace {

constexpr int access_flags = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ;

uint64_t address_of(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }

// The smallest leaves some QPs with nothing to carry.
uint32_t size_of(int message) { return std::array{32768U, 4096U, 200U, 12345U}[message % 4]; }
uint32_t group_of(int message) { return message % 5 == 4 ? Connection::max_group : 1; }

}  // namespace

Connection::Connection(const Device& device, int messages) : device_(device), messages_(messages) {
    open(sender_);
    open(receiver_);
    for (int i = 0; i < qps; ++i) {
        // Enhanced connection establishment is optional, so neither result matters.
        ibv_ece ece{};
        if (device.verbs.query_ece(sender_.pairs[i], &ece) == 0)
            device.verbs.set_ece(receiver_.pairs[i], &ece);
        connect(receiver_.pairs[i], sender_.pairs[i]);
        connect(sender_.pairs[i], receiver_.pairs[i]);
    }
    flusher_ = create_qp(receiver_.cq);
    connect(flusher_, flusher_);
}

Connection::~Connection() {
    const Verbs& verbs = device_.verbs;
    int error = verbs.destroy_qp(flusher_);
    for (const End* end : {&sender_, &receiver_}) {
        for (ibv_qp* qp : end->pairs) error |= verbs.destroy_qp(qp);
        for (ibv_mr* mr : {end->data_mr, end->fifo_mr, end->sizes_mr}) error |= verbs.dereg_mr(mr);
        error |= verbs.destroy_cq(end->cq);
    }
    require(error == 0, "closing a connection");
}

void Connection::open(End& end) const {
    const Verbs& verbs = device_.verbs;
    end.cq = required(verbs.create_cq(device_.context, 512, nullptr, nullptr, 0), "create_cq");
    for (ibv_qp*& qp : end.pairs) qp = create_qp(end.cq);
    end.data_mr =
        required(verbs.reg_mr_iova2(device_.pd, end.data.data(), end.data.size(), address_of(end.data.data()),
                                    access_flags | IBV_ACCESS_RELAXED_ORDERING),
                 "reg_mr_iova2");
    end.fifo_mr = required(verbs.reg_mr(device_.pd, &end.fifo, sizeof end.fifo, access_flags), "reg_mr");
    end.sizes_mr = required(verbs.reg_mr(device_.pd, &end.sizes, sizeof end.sizes, access_flags), "reg_mr");
}

ibv_qp* Connection::create_qp(ibv_cq* cq) const {
    constexpr ibv_qp_cap capacity{64, 32, 1, 1, sizeof(Fifo::value_type)};
    if (device_.create_vendor_qp == nullptr) {
        ibv_qp_init_attr attributes{.send_cq = cq, .recv_cq = cq, .cap = capacity, .qp_type = IBV_QPT_RC};
        return required(device_.verbs.create_qp(device_.pd, &attributes), "create_qp");
    }
    ibv_qp_init_attr_ex attributes{.send_cq = cq,
                                   .recv_cq = cq,
                                   .cap = capacity,
                                   .qp_type = IBV_QPT_RC,
                                   .comp_mask = IBV_QP_INIT_ATTR_PD,
                                   .pd = device_.pd};
    mlx5dv_qp_init_attr mlx5{};
    return required(device_.create_vendor_qp(device_.context, &attributes, &mlx5), "mlx5dv_create_qp");
}

void Connection::connect(ibv_qp* qp, const ibv_qp* peer) const {
    ibv_qp_attr attributes{.path_mtu = IBV_MTU_4096,
                           .dest_qp_num = peer->qp_num,
                           .qp_access_flags = access_flags,
                           .ah_attr = device_.address,
                           .max_rd_atomic = 1,
                           .max_dest_rd_atomic = 1,
                           .min_rnr_timer = 12,
                           .port_num = 1,
                           .timeout = 20,
                           .retry_cnt = 7,
                           .rnr_retry = 7};
    const auto step = [&](ibv_qp_state state, int mask) {
        attributes.qp_state = state;
        require(device_.verbs.modify_qp(qp, &attributes, IBV_QP_STATE | mask) == 0, "modify_qp");
    };
    step(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
    step(IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                          IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
    step(IBV_QPS_RTS,
         IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC);
}

void Connection::post(ibv_qp* qp, ibv_send_wr* chain) {
    ibv_send_wr* bad = nullptr;
    require(ibv_post_send(qp, chain, &bad) == 0, "post_send");
    for (; chain != nullptr; chain = chain->next) unreaped_ += (chain->send_flags & IBV_SEND_SIGNALED) != 0;
}

void Connection::post_receive(int message) {
    for (int i = 0; i < qps; ++i) {
        ibv_recv_wr request{.wr_id = static_cast<uint64_t>(i)};
        ibv_recv_wr* bad = nullptr;
        require(ibv_post_recv(receiver_.pairs[i], &request, &bad) == 0, "post_recv");
    }
    const int slot = message % slots;
    const uint32_t group = group_of(message);
    for (uint32_t i = 0; i < group; ++i) {
        receiver_.fifo[slot][i] = {address_of(&receiver_.data[i * max_size]), receiver_.data_mr->rkey, group,
                                   static_cast<uint64_t>(message) + 1};
    }
    ibv_sge entries{address_of(&receiver_.fifo[slot]), static_cast<uint32_t>(group * sizeof(ClearToSend)),
                    receiver_.fifo_mr->lkey};
    // One a lap is signalled, to drain the send queue. So the last few are never confirmed.
    const unsigned signalled = slot == 0 ? IBV_SEND_SIGNALED : 0;
    ibv_send_wr request{.sg_list = &entries,
                        .num_sge = 1,
                        .opcode = IBV_WR_RDMA_WRITE,
                        .send_flags = IBV_SEND_INLINE | signalled};
    request.wr.rdma = {address_of(&sender_.fifo[slot]), sender_.fifo_mr->rkey};
    post(receiver_.pairs[0], &request);
}

bool Connection::try_send(int message) {
    auto& entries = sender_.fifo[message % slots];
    const uint32_t group = group_of(message);
    for (uint32_t i = 0; i < group; ++i) {
        if (std::atomic_ref(entries[i].sequence) != static_cast<uint64_t>(message) + 1) return false;
    }
    constexpr uint32_t alignment = 128;
    constexpr uint32_t adaptive_routing_threshold = 8192;
    const uint32_t size = size_of(message);
    const uint32_t share = ((size + qps - 1) / qps + alignment - 1) / alignment * alignment;
    sender_.sizes.fill(size);
    for (int qp = 0; qp < qps; ++qp) {
        const uint32_t offset = std::min(size, qp * share);
        std::array<ibv_sge, max_group + 1> pieces{};
        std::array<ibv_send_wr, max_group + 1> chain{};
        for (uint32_t i = 0; i < group; ++i) {
            pieces[i] = {address_of(sender_.data.data()) + offset, std::min(share, size - offset),
                         sender_.data_mr->lkey};
            chain[i] = {.next = &chain[i + 1],
                        .sg_list = &pieces[i],
                        .num_sge = pieces[i].length != 0 ? 1 : 0,
                        .opcode = IBV_WR_RDMA_WRITE};
            chain[i].wr.rdma = {entries[i].address + offset, entries[i].rkey};
        }
        // The immediate has a WR of its own after a large message, and after a group, whose sizes that WR
        // carries.
        ibv_send_wr& last = chain[group > 1 || size > adaptive_routing_threshold ? group : 0];
        if (group > 1) {
            pieces[group] = {address_of(&sender_.sizes), sizeof sender_.sizes, sender_.sizes_mr->lkey};
            last = {.sg_list = &pieces[group], .num_sge = 1};
            last.wr.rdma = {address_of(&receiver_.sizes), receiver_.sizes_mr->rkey};
        }
        last.next = nullptr;
        last.opcode = IBV_WR_RDMA_WRITE_WITH_IMM;
        last.send_flags = IBV_SEND_SIGNALED;
        last.imm_data = htobe32(size);
        post(sender_.pairs[qp], chain.data());
    }
    return true;
}

void Connection::flush() {
    ibv_sge byte{address_of(&receiver_.sizes), 1, receiver_.sizes_mr->lkey};
    ibv_send_wr request{
        .sg_list = &byte, .num_sge = 1, .opcode = IBV_WR_RDMA_READ, .send_flags = IBV_SEND_SIGNALED};
    request.wr.rdma = {address_of(receiver_.data.data()), receiver_.data_mr->rkey};
    post(flusher_, &request);
}

bool Connection::reap(const End& end) {
    std::array<ibv_wc, 4> completions;
    const int found = ibv_poll_cq(end.cq, completions.size(), completions.data());
    require(found >= 0, "poll_cq");
    for (int i = 0; i < found; ++i) {
        const ibv_wc& completion = completions[i];
        require(completion.status == IBV_WC_SUCCESS, "a completion's status");
        if (completion.opcode != IBV_WC_RECV_RDMA_WITH_IMM) {
            --unreaped_;
            continue;
        }
        require(be32toh(completion.imm_data) == size_of(arrived_.at(completion.wr_id)++), "an immediate");
    }
    return found > 0;
}

bool Connection::progress() {
    const int before = posted_ + sent_ + flushed_;
    const bool reaped_sends = reap(sender_);
    const bool reaped_receives = reap(receiver_);
    // Nothing more is posted while completions pile up, so that no send queue fills.
    if (unreaped_ < slots) {
        if (posted_ < std::min(messages_, flushed_ + slots)) post_receive(posted_++);
        if (sent_ < posted_ && try_send(sent_)) ++sent_;
        if (flushed_ < std::ranges::min(arrived_)) {
            flush();
            ++flushed_;
        }
    }
    return reaped_sends || reaped_receives || posted_ + sent_ + flushed_ != before;
}
