#include "loader/preload/flights.h"

namespace verbstat::preload {
namespace {

// A request that takes longer gives up its place, so that one stuck QP does not end its CQ's samples.
constexpr uint64_t kLongestFlightNs = 10'000'000'000;

// Programs often give all their requests one wr_id, but a send queue completes in order. How many are
// ahead is known if this thread is the only one that posts to the QP and polls its CQ.
uint64_t requests_ahead(const Queue& queue) {
    constexpr uint32_t kSendOpcodes = 10;
    const vs_qp_facts* facts = queue.object->facts;
    const bool polled_here =
        this_thread->queues.find(queue_key(queue.send_cq->address, Path::poll)) != nullptr ||
        this_thread->queues.find(queue_key(queue.send_cq->address, Path::extended)) != nullptr;
    if (queue.object->users != 1 || queue.send_cq->users > (polled_here ? 1 : 0) || facts == nullptr ||
        facts->restarted != 0)
        return 0;
    uint64_t ahead = signaled_requests(queue);
    for (uint32_t opcode = 0; opcode < kSendOpcodes; ++opcode) {
        const vs_cell* completions =
            this_thread->cells.find(vs_what(vs_kind_completion, opcode, 0) | queue.whose);
        if (completions != nullptr) ahead -= completions->count;
    }
    return ahead <= facts->send_depth ? ahead : 0;
}

}  // namespace

void prepare_flights(Queue& queue) {
    if (queue.object == nullptr) return;
    const vs_qp_facts* facts = queue.object->facts;
    if (facts != nullptr && facts->signals_all != 0) queue.always = IBV_SEND_SIGNALED;
    queue.send_cq = find_object(static_cast<ibv_qp*>(queue.object->address)->send_cq);
    if (queue.send_cq != nullptr) queue.watched = VS_SIGNALED;
}

void begin_flight(Queue& queue, const Staged& request, uint64_t wr_id) {
    Flight& flight = queue.send_cq->flight;
    queue.watched = 0;
    if (__atomic_load_n(&flight.qp, __ATOMIC_ACQUIRE) != 0 && now_ns() - flight.start_ns < kLongestFlightNs)
        return;
    __atomic_store_n(&flight.qp, 0, __ATOMIC_RELAXED);
    flight.opcode = request.shape & 0xff;
    flight.wr_id = wr_id;
    flight.ahead = requests_ahead(queue);
    flight.start_ns = now_ns();
    __atomic_store_n(&flight.qp, vs_key_qp(queue.whose), __ATOMIC_RELEASE);
    queue.timed_index = &request - queue.staged + 1;
}

void refuse_flight(Queue& queue, uint32_t accepted) {
    if (queue.timed_index > accepted) abandon_flight(*queue.send_cq, vs_key_qp(queue.whose));
}

void abandon_flight(Object& cq, uint32_t qp) {
    if (qp == VS_QP_NONE || __atomic_load_n(&cq.flight.qp, __ATOMIC_RELAXED) == qp)
        __atomic_store_n(&cq.flight.qp, 0, __ATOMIC_RELAXED);
}

void note_completion(const Queue& queue, uint32_t qp, uint64_t wr_id) {
    Flight& flight = queue.object->flight;
    const uint32_t timed = __atomic_load_n(&flight.qp, __ATOMIC_ACQUIRE);
    if (timed == 0 || (qp != timed && qp != VS_QP_NONE)) return;
    if (qp == timed && flight.ahead != 0) {
        --flight.ahead;
    } else if (wr_id == flight.wr_id) {
        const uint64_t ns = now_ns() - flight.start_ns;
        add(cell(vs_what(vs_kind_completion_ns, flight.opcode, vs_bucket(ns)) |
                 vs_whose(vs_key_row(queue.whose), timed)),
            1, ns);
        __atomic_store_n(&flight.qp, 0, __ATOMIC_RELAXED);
    }
}

}  // namespace verbstat::preload
