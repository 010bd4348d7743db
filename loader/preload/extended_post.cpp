// The ibv_wr_* functions. Requests are staged as they are built, and counted if wr_complete accepts them.
#include <utility>

#include "loader/preload/queues.h"
#include "loader/preload/segment.h"
#include "loader/preload/wrappers.h"

namespace verbstat::preload {
namespace {

constexpr uint16_t kVerb = vs_verb_post_send | +VS_EXTENDED;

[[gnu::always_inline]] inline void* original_in(const Queue& queue, size_t slot) {
    return __atomic_load_n(&(*queue.object->originals)[slot], __ATOMIC_RELAXED);
}

template <class... Arguments>
[[gnu::always_inline]] inline void forward(const Queue& queue, size_t slot, ibv_qp_ex* qp,
                                           Arguments... arguments) {
    reinterpret_cast<void (*)(ibv_qp_ex*, Arguments...)>(original_in(queue, slot))(qp, arguments...);
}

[[gnu::cold, gnu::noinline]] void lose_request() {
    const Locked locked;
    segment::lose(vs_loss_cut_chains);
}

// Builders differ only in arguments that are passed on unread, and none has more than five.
template <size_t slot, uint32_t opcode>
[[gnu::always_inline]] inline void build(Queue& queue, ibv_qp_ex* qp, uint64_t a, uint64_t b, uint64_t c,
                                         uint64_t d, uint64_t e) {
    const uint64_t bytes = opcode == kAtomicWriteOpcode ? sizeof(uint64_t) : 0;
    if (!stage(queue, request_shape(opcode, qp->wr_flags | queue.always, bytes), qp->wr_id)) lose_request();
    forward(queue, slot, qp, a, b, c, d, e);
}

[[gnu::always_inline]] inline void set_bytes(Queue& queue, uint64_t bytes) {
    if (queue.staged_count == 0) return;
    uint64_t& shape = queue.staged[queue.staged_count - 1].shape;
    if (vs_opcode_has_payload(shape & 0xff) != 0) shape = bytes << 16 | (shape & 0xffff);
}

[[gnu::always_inline]] inline void set_sge(Queue& queue, ibv_qp_ex* qp, uint32_t key, uint64_t address,
                                           uint32_t length) {
    set_bytes(queue, length);
    forward(queue, VS_WR_SLOT(wr_set_sge), qp, key, address, length);
}

[[gnu::always_inline]] inline void set_inline_data(Queue& queue, ibv_qp_ex* qp, void* address,
                                                   size_t length) {
    set_bytes(queue, length);
    forward(queue, VS_WR_SLOT(wr_set_inline_data), qp, address, length);
}

template <size_t slot, class Element>
[[gnu::always_inline]] inline void set_list(Queue& queue, ibv_qp_ex* qp, size_t count, const Element* list) {
    uint64_t bytes = 0;
    // The provider refuses a scatter list longer than the QP's without reading it.
    const bool refused = slot == VS_WR_SLOT(wr_set_sge_list) && queue.longest_list > 0 &&
                         count > static_cast<size_t>(queue.longest_list) && !ends_in_first_page(list, count);
    for (size_t i = 0; !refused && i < count; ++i) bytes += list[i].length;
    set_bytes(queue, bytes);
    forward(queue, slot, qp, count, list);
}

[[gnu::always_inline]] inline int complete(Queue& queue, ibv_qp_ex* qp) {
    if (const Staged* timed = first_watched(queue)) begin_flight(queue, *timed, timed->request);
    const int result = call_provider(queue, original_in(queue, VS_WR_SLOT(wr_complete)), qp);
    ++queue.calls->count;
    if (result != 0) {
        count_failure(queue, result, queue.staged_count, 0);
        refuse_flight(queue, 0);
    }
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
    forward(queue, VS_WR_SLOT(wr_start), qp);
}

}  // namespace

bool is_wrapped(const ibv_qp_ex& qp) { return reinterpret_cast<void*>(qp.wr_start) == wrapper<start>(); }

void wrap_extended_qp(Object& qp) {
    if (!has_originals(qp)) return;
    auto* slots = reinterpret_cast<void**>(&static_cast<ibv_qp_ex*>(qp.address)->wr_atomic_cmp_swp);
    const auto wrap = [&](size_t slot, void* function) {
        wrap_slot(&slots[slot], (*qp.originals)[slot], function);
    };
    [&]<size_t... i>(std::index_sequence<i...>) {
        const auto offered = [&](const Builder& builder) {
            return (qp.flags & builder.needed_flag) == builder.needed_flag;
        };
        ((offered(kBuilders[i])
              ? wrap(kBuilders[i].slot, wrapper<build<kBuilders[i].slot, kBuilders[i].opcode>>())
              : void()),
         ...);
    }
    (std::make_index_sequence<std::size(kBuilders)>());
    wrap(VS_WR_SLOT(wr_set_sge), wrapper<set_sge>());
    wrap(VS_WR_SLOT(wr_set_sge_list), wrapper<set_list<VS_WR_SLOT(wr_set_sge_list), ibv_sge>>());
    wrap(VS_WR_SLOT(wr_set_inline_data), wrapper<set_inline_data>());
    wrap(VS_WR_SLOT(wr_set_inline_data_list),
         wrapper<set_list<VS_WR_SLOT(wr_set_inline_data_list), ibv_data_buf>>());
    wrap(VS_WR_SLOT(wr_complete), wrapper<complete, true>());
    wrap(VS_WR_SLOT(wr_start), wrapper<start>());
}

}  // namespace verbstat::preload
