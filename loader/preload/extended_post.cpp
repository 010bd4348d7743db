// The ibv_wr_* functions. Requests are staged as they are built, and counted if wr_complete accepts them.
#include "loader/preload/queues.h"
#include "loader/preload/segment.h"
#include "loader/preload/wrappers.h"

namespace verbstat::preload {
namespace {

constexpr uint16_t kVerb = vs_verb_post_send | +VS_EXTENDED;

#define SLOT(name) ((offsetof(ibv_qp_ex, name) - offsetof(ibv_qp_ex, wr_atomic_cmp_swp)) / sizeof(void*))

// Newer than some of the headers that this builds with.
constexpr size_t kAtomicWriteSlot = SLOT(wr_abort) + 1;
constexpr size_t kFlushSlot = SLOT(wr_abort) + 2;
constexpr uint32_t kFlush = 14;
constexpr uint32_t kAtomicWrite = 15;
constexpr uint64_t kWithFlush = 1 << 11;
constexpr uint64_t kWithAtomicWrite = 1 << 12;

template <class Result, class... Arguments>
[[gnu::always_inline]] inline Result forward(const Queue& queue, size_t slot, ibv_qp_ex* qp,
                                             Arguments... arguments) {
    void* original = __atomic_load_n(&(*queue.object->originals)[slot], __ATOMIC_RELAXED);
    return reinterpret_cast<Result (*)(ibv_qp_ex*, Arguments...)>(original)(qp, arguments...);
}

[[gnu::cold, gnu::noinline]] void lose_request() {
    const Locked locked;
    segment::lose(vs_loss_cut_chains);
}

// Builders differ only in arguments that are passed on unread, and none has more than five.
template <size_t slot, uint32_t opcode>
[[gnu::always_inline]] inline void build(Queue& queue, ibv_qp_ex* qp, uint64_t a, uint64_t b, uint64_t c,
                                         uint64_t d, uint64_t e) {
    const uint64_t bytes = opcode == kAtomicWrite ? sizeof(uint64_t) : 0;
    if (!stage(queue, request_shape(opcode, qp->wr_flags, bytes), nullptr)) lose_request();
    forward<void>(queue, slot, qp, a, b, c, d, e);
}

[[gnu::always_inline]] inline void set_bytes(Queue& queue, uint64_t bytes) {
    if (queue.staged_count == 0) return;
    uint64_t& shape = queue.staged[queue.staged_count - 1].shape;
    if (vs_opcode_has_payload(shape & 0xff) != 0) shape = bytes << 16 | (shape & 0xffff);
}

[[gnu::always_inline]] inline void set_sge(Queue& queue, ibv_qp_ex* qp, uint32_t key, uint64_t address,
                                           uint32_t length) {
    set_bytes(queue, length);
    forward<void>(queue, SLOT(wr_set_sge), qp, key, address, length);
}

[[gnu::always_inline]] inline void set_inline_data(Queue& queue, ibv_qp_ex* qp, void* address,
                                                   size_t length) {
    set_bytes(queue, length);
    forward<void>(queue, SLOT(wr_set_inline_data), qp, address, length);
}

template <size_t slot, class Element>
[[gnu::always_inline]] inline void set_list(Queue& queue, ibv_qp_ex* qp, size_t count, const Element* list) {
    uint64_t bytes = 0;
    // The provider refuses a scatter list longer than the QP's without reading it.
    const bool refused = slot == SLOT(wr_set_sge_list) && queue.longest_list > 0 &&
                         count > static_cast<size_t>(queue.longest_list) && !ends_in_first_page(list, count);
    for (size_t i = 0; !refused && i < count; ++i) bytes += list[i].length;
    set_bytes(queue, bytes);
    forward<void>(queue, slot, qp, count, list);
}

[[gnu::always_inline]] inline int complete(Queue& queue, ibv_qp_ex* qp) {
    const int result = forward<int>(queue, SLOT(wr_complete), qp);
    ++queue.calls->count;
    if (result != 0) count_failure(queue, result);
    for (uint32_t i = 0; result == 0 && i < queue.staged_count; ++i) count_send(queue, queue.staged[i].shape);
    queue.staged_count = 0;
    return result;
}

template <auto body, bool sampled = false>
void* wrapper() {
    return entry<Path::extended, kVerb, body, sampled>();
}

// Starting afresh also drops a batch that was aborted.
[[gnu::always_inline]] inline void start(Queue& queue, ibv_qp_ex* qp) {
    queue.staged_count = 0;
    forward<void>(queue, SLOT(wr_start), qp);
}

}  // namespace

bool is_wrapped(const ibv_qp_ex& qp) { return reinterpret_cast<void*>(qp.wr_start) == wrapper<start>(); }

void wrap_extended_qp(Object& qp) {
    if (!has_originals(qp)) return;
    auto* slots = reinterpret_cast<void**>(&static_cast<ibv_qp_ex*>(qp.address)->wr_atomic_cmp_swp);
    const auto wrap = [&](size_t slot, void* function) {
        wrap_slot(&slots[slot], (*qp.originals)[slot], function);
    };
#define BUILDER(slot, opcode) wrap(slot, wrapper<build<slot, opcode>>())
    BUILDER(SLOT(wr_atomic_cmp_swp), IBV_WR_ATOMIC_CMP_AND_SWP);
    BUILDER(SLOT(wr_atomic_fetch_add), IBV_WR_ATOMIC_FETCH_AND_ADD);
    BUILDER(SLOT(wr_bind_mw), IBV_WR_BIND_MW);
    BUILDER(SLOT(wr_local_inv), IBV_WR_LOCAL_INV);
    BUILDER(SLOT(wr_rdma_read), IBV_WR_RDMA_READ);
    BUILDER(SLOT(wr_rdma_write), IBV_WR_RDMA_WRITE);
    BUILDER(SLOT(wr_rdma_write_imm), IBV_WR_RDMA_WRITE_WITH_IMM);
    BUILDER(SLOT(wr_send), IBV_WR_SEND);
    BUILDER(SLOT(wr_send_imm), IBV_WR_SEND_WITH_IMM);
    BUILDER(SLOT(wr_send_inv), IBV_WR_SEND_WITH_INV);
    BUILDER(SLOT(wr_send_tso), IBV_WR_TSO);
    // In an older library the structure ends before these. One that accepted the flag has the slot.
    if ((qp.flags & kWithAtomicWrite) != 0) BUILDER(kAtomicWriteSlot, kAtomicWrite);
    if ((qp.flags & kWithFlush) != 0) BUILDER(kFlushSlot, kFlush);
    wrap(SLOT(wr_set_sge), wrapper<set_sge>());
    wrap(SLOT(wr_set_sge_list), wrapper<set_list<SLOT(wr_set_sge_list), ibv_sge>>());
    wrap(SLOT(wr_set_inline_data), wrapper<set_inline_data>());
    wrap(SLOT(wr_set_inline_data_list), wrapper<set_list<SLOT(wr_set_inline_data_list), ibv_data_buf>>());
    wrap(SLOT(wr_complete), wrapper<complete, true>());
    wrap(SLOT(wr_start), wrapper<start>());
}

}  // namespace verbstat::preload
