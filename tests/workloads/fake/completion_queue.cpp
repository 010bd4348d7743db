// The fake provider's CQs, classic and extended, and their channels.

#include <unistd.h>

#include <array>
#include <atomic>

#include "fake/provider.h"

namespace fake {
namespace {

constexpr int largest_cq = 1 << 20;

template <int variant>
Cq& own(ibv_cq_ex* handle) {
    Cq& cq = inside<Cq>(handle);
    insist(cq.variant == variant, "a call reached another CQ's function");
    return cq;
}

template <int variant>
Cq& in_batch(ibv_cq_ex* handle) {
    Cq& cq = own<variant>(handle);
    insist(cq.in_batch, "a CQ was used outside start_poll and end_poll");
    return cq;
}

// In mlx5 the readers follow a pointer to the current entry, and there may be none.
template <int variant>
const ibv_wc& current(ibv_cq_ex* handle) {
    const ibv_wc& entry = in_batch<variant>(handle).current;
    insist(entry.qp_num != 0, "a CQ was read after next_poll found nothing");
    return entry;
}

int advance(Cq& cq) {
    cq.current = {};
    if (cq.entries.empty()) return ENOENT;
    cq.current = cq.entries.front();
    cq.entries.pop_front();
    cq.cq.status = cq.current.status;
    return 0;
}

template <int variant>
void set_poll_ops(ibv_cq_ex& ops, uint64_t flags) {
    ops.start_poll = [](ibv_cq_ex* handle, ibv_poll_cq_attr* /*attributes*/) {
        Cq& cq = own<variant>(handle);
        insist(!cq.in_batch, "start_poll was called twice");
        const int error = advance(cq);
        cq.in_batch = error == 0;
        return error;
    };
    ops.next_poll = [](ibv_cq_ex* cq) { return advance(in_batch<variant>(cq)); };
    ops.end_poll = [](ibv_cq_ex* cq) { in_batch<variant>(cq).in_batch = false; };
    ops.read_opcode = [](ibv_cq_ex* cq) { return current<variant>(cq).opcode; };
    ops.read_vendor_err = [](ibv_cq_ex* cq) { return current<variant>(cq).vendor_err; };
    ops.read_wc_flags = [](ibv_cq_ex* cq) { return current<variant>(cq).wc_flags; };
    if (flags & IBV_WC_EX_WITH_BYTE_LEN) {
        ops.read_byte_len = [](ibv_cq_ex* cq) { return current<variant>(cq).byte_len; };
    }
    if (flags & IBV_WC_EX_WITH_QP_NUM)
        ops.read_qp_num = [](ibv_cq_ex* cq) { return current<variant>(cq).qp_num; };
}

Cq* make_cq(ibv_context* context, int64_t entries, void* cq_context, ibv_comp_channel* channel) {
    if (entries > largest_cq) return fail(EINVAL);
    if (entries == exhausting_cq) return fail(ENOMEM);
    auto* cq = new Cq{};
    cq->cq.context = context;
    cq->cq.cq_context = cq_context;
    cq->cq.channel = channel;
    cq->cq.cqe = static_cast<int>(entries);
    return cq;
}

template <int device>
void set_ops(verbs_context& ops) {
    ops.create_cq_ex = [](ibv_context* context, ibv_cq_init_attr_ex* attributes) -> ibv_cq_ex* {
        static constexpr std::array<void (*)(ibv_cq_ex&, uint64_t), variants> setters{
            set_poll_ops<0>, set_poll_ops<1>, set_poll_ops<2>};
        static std::atomic<int> made;
        check_device<device>(context);
        Cq* cq = make_cq(context, attributes->cqe, attributes->cq_context, attributes->channel);
        if (!cq) return nullptr;
        cq->variant = made++ % variants;
        setters[cq->variant](cq->cq, attributes->wc_flags);
        return &cq->cq;
    };
    ops.context.ops.poll_cq = [](ibv_cq* handle, int room, ibv_wc* completions) {
        check_device<device>(handle->context);
        Cq& cq = inside<Cq>(handle);
        int found = 0;
        while (found < room && advance(cq) == 0) completions[found++] = cq.current;
        return found;
    };
    ops.context.ops.req_notify_cq = [](ibv_cq* cq, int /*solicited_only*/) {
        check_device<device>(cq->context);
        if (cq->channel) inside<Channel>(cq->channel).armed = cq;
        return 0;
    };
}

}  // namespace

void complete(ibv_cq* cq, const Qp& qp, ibv_wc_status status, ibv_wc_opcode opcode, uint32_t length) {
    ibv_wc entry{};
    entry.status = status;
    entry.vendor_err = status == IBV_WC_SUCCESS ? 0 : 0x80 + status;
    entry.qp_num = qp.qp.qp_base.qp_num;
    // A failed entry's opcode and length mean nothing, so they are made to look like a receive's.
    entry.opcode = status == IBV_WC_SUCCESS ? opcode : IBV_WC_RECV;
    entry.byte_len = status == IBV_WC_SUCCESS ? length : 0xbad;
    inside<Cq>(cq).entries.push_back(entry);
}

void set_completion_queue_ops(verbs_context& context) {
    (device_number(&context.context) == 0 ? set_ops<0> : set_ops<1>)(context);
}

}  // namespace fake

using fake::inside;

extern "C" {

ibv_cq* ibv_create_cq(ibv_context* context, int cqe, void* cq_context, ibv_comp_channel* channel,
                      int /*comp_vector*/) {
    return reinterpret_cast<ibv_cq*>(fake::make_cq(context, cqe, cq_context, channel));
}

int ibv_resize_cq(ibv_cq* cq, int cqe) {
    cq->cqe = cqe;
    return 0;
}

int ibv_destroy_cq(ibv_cq* cq) {
    delete &inside<fake::Cq>(cq);
    return 0;
}

ibv_comp_channel* ibv_create_comp_channel(ibv_context* context) {
    return &(new fake::Channel{{context, -1, 0}, nullptr})->channel;
}

int ibv_destroy_comp_channel(ibv_comp_channel* channel) {
    delete &inside<fake::Channel>(channel);
    return 0;
}

int ibv_get_cq_event(ibv_comp_channel* channel, ibv_cq** cq, void** cq_context) {
    *cq = inside<fake::Channel>(channel).armed;
    // Like the real library's read, this wait is a cancellation point.
    while (*cq == nullptr) pause();
    *cq_context = (*cq)->cq_context;
    return 0;
}

void ibv_ack_cq_events(ibv_cq* /*cq*/, unsigned /*nevents*/) {}

}  // extern "C"
