// The fake provider's ibv_wr_* functions: a different set for each variant of QP.

#include <array>

#include "fake/provider.h"

namespace fake {
namespace {

template <int variant>
Qp& own(ibv_qp_ex* handle, bool in_batch = true) {
    Qp& qp = inside<Qp>(handle);
    insist(qp.variant == variant, "a call reached another QP's function");
    insist(qp.in_batch == in_batch, "a QP was used on the wrong side of wr_start");
    return qp;
}

template <int variant, ibv_wr_opcode opcode, typename... Rest>
void build(ibv_qp_ex* qp, Rest... /*rest*/) {
    own<variant>(qp).batch.push_back({opcode, (qp->wr_flags & IBV_SEND_SIGNALED) != 0, 0, 0, 0});
}

template <int variant, ibv_wr_opcode opcode, typename... Rest>
void build_remote(ibv_qp_ex* qp, uint32_t rkey, Rest... /*rest*/) {
    build<variant, opcode>(qp);
    own<variant>(qp).batch.back().rkey = rkey;
}

template <int variant, typename Piece>
void set_list(ibv_qp_ex* handle, size_t count, const Piece* pieces) {
    Qp& qp = own<variant>(handle);
    if (count > qp.max_sge) qp.batch_error = ENOMEM;
    for (size_t i = 0; i < count; ++i) qp.batch.back().length += pieces[i].length;
}

template <int variant, bool ready>
int wr_complete(ibv_qp_ex* handle) {
    Qp& qp = own<variant>(handle);
    insist(is_ready(qp) == ready, "a call reached the wr_complete of an earlier state");
    qp.in_batch = false;
    if (!ready) return EINVAL;
    if (qp.batch_error != 0) return qp.batch_error;
    for (const Request& request : qp.batch) execute(qp, request);
    return 0;
}

template <int v>
void set_builders(ibv_qp_ex& ops, uint64_t wanted) {
    if (wanted & IBV_QP_EX_WITH_SEND) ops.wr_send = build<v, IBV_WR_SEND>;
    if (wanted & IBV_QP_EX_WITH_SEND_WITH_IMM) ops.wr_send_imm = build<v, IBV_WR_SEND_WITH_IMM>;
    if (wanted & IBV_QP_EX_WITH_SEND_WITH_INV) ops.wr_send_inv = build<v, IBV_WR_SEND_WITH_INV>;
    if (wanted & IBV_QP_EX_WITH_LOCAL_INV) ops.wr_local_inv = build<v, IBV_WR_LOCAL_INV>;
    if (wanted & IBV_QP_EX_WITH_BIND_MW) ops.wr_bind_mw = build<v, IBV_WR_BIND_MW>;
    if (wanted & IBV_QP_EX_WITH_RDMA_READ) ops.wr_rdma_read = build_remote<v, IBV_WR_RDMA_READ>;
    if (wanted & IBV_QP_EX_WITH_RDMA_WRITE) ops.wr_rdma_write = build_remote<v, IBV_WR_RDMA_WRITE>;
    if (wanted & IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM) {
        ops.wr_rdma_write_imm = build_remote<v, IBV_WR_RDMA_WRITE_WITH_IMM>;
    }
    if (wanted & IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP) {
        ops.wr_atomic_cmp_swp = build_remote<v, IBV_WR_ATOMIC_CMP_AND_SWP>;
    }
    if (wanted & IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD) {
        ops.wr_atomic_fetch_add = build_remote<v, IBV_WR_ATOMIC_FETCH_AND_ADD>;
    }
}

template <int v>
void set_ops(ibv_qp_ex& ops, uint64_t wanted) {
    set_builders<v>(ops, wanted);
    ops.wr_start = [](ibv_qp_ex* handle) {
        Qp& qp = own<v>(handle, false);
        qp.in_batch = true;
        qp.batch_error = 0;
        qp.batch.clear();
    };
    ops.wr_abort = [](ibv_qp_ex* qp) { own<v>(qp).in_batch = false; };
    ops.wr_set_sge = [](ibv_qp_ex* qp, uint32_t /*lkey*/, uint64_t /*address*/, uint32_t length) {
        own<v>(qp).batch.back().length = length;
    };
    ops.wr_set_inline_data = [](ibv_qp_ex* qp, void* /*address*/, size_t length) {
        own<v>(qp).batch.back().length = length;
    };
    ops.wr_set_sge_list = set_list<v>;
    ops.wr_set_inline_data_list = set_list<v>;
    if (ops.qp_base.qp_type != IBV_QPT_UD) return;
    ops.wr_set_ud_addr = [](ibv_qp_ex* qp, ibv_ah* /*ah*/, uint32_t number, uint32_t /*qkey*/) {
        own<v>(qp).batch.back().destination = number;
    };
}

}  // namespace

void set_batch_ops(Qp& qp, uint64_t wanted) {
    static constexpr std::array<void (*)(ibv_qp_ex&, uint64_t), variants> setters{set_ops<0>, set_ops<1>,
                                                                                  set_ops<2>};
    qp.extended = true;
    setters[qp.variant](qp.qp, wanted);
    swap_wr_complete(qp);
}

void swap_wr_complete(Qp& qp) {
    using Table = std::array<int (*)(ibv_qp_ex*), variants>;
    static constexpr Table working{wr_complete<0, true>, wr_complete<1, true>, wr_complete<2, true>};
    static constexpr Table refusing{wr_complete<0, false>, wr_complete<1, false>, wr_complete<2, false>};
    qp.qp.wr_complete = (is_ready(qp) ? working : refusing)[qp.variant];
}

}  // namespace fake
