#include "loader/preload/qp_numbers.h"

#include <utility>

#include "loader/preload/contexts.h"
#include "loader/preload/objects.h"
#include "loader/preload/segment.h"

namespace verbstat::preload {
namespace {

constexpr uint32_t kMaxDestroyed = 1024;

constinit Table<QpNumber> numbers;
QpNumber *oldest_destroyed, *newest_destroyed, *spare;
uint32_t destroyed_count;

// A child process has its parent's QPs, but not their records or cells.
QpNumber& of_this_process(QpNumber& number) {
    if (std::exchange(number.forks, fork_count) == fork_count) return number;
    number.facts = nullptr;
    number.send_completions = number.other_cells = nullptr;
    number.never_completed = 0;
    return number;
}

void free_oldest_destroyed() {
    while (destroyed_count > kMaxDestroyed) {
        QpNumber& number = of_this_process(*std::exchange(oldest_destroyed, oldest_destroyed->next));
        number.is_listed = false;
        if (!number.is_destroyed) continue;
        --destroyed_count;
        if (number.facts != nullptr) __atomic_store_n(&number.facts->number, 0, __ATOMIC_RELEASE);
        free_cells(number.send_completions);
        free_cells(number.other_cells);
        numbers.erase(number.key);
        number.next = std::exchange(spare, &number);
    }
}

// SRD goes on after an error, which stands for one request. Other QPs start afresh from a reset.
bool ends_a_send(uint64_t key) {
    constexpr uint32_t kReceiveTooShort = IBV_WC_LOC_LEN_ERR;
    const uint32_t status = vs_key_b(key) & ~VS_NO_LENGTH;
    return vs_key_kind(key) == vs_kind_completion &&
           (status == 0 ? vs_completes_send(vs_key_a(key)) != 0
                        : status != VS_WC_FLUSHED && status != kReceiveTooShort);
}

void write_record(QpNumber& number, const ibv_qp& qp, bool restarted) {
    if (number.facts == nullptr) {
        vs_qp_record* record = segment::has_room_for_detail() ? segment::append(vs_qp_record{}) : nullptr;
        if (record == nullptr)
            return add(cell(vs_what(vs_kind_blind, vs_blind_unrecorded_qp, 0) | vs_key_row(number.key)), 1,
                       0);
        number.facts = &record->facts;
    }
    vs_qp_facts facts{};
    // iWARP's connection manager closes a QP in the kernel, where the program's request is not seen.
    facts.ending =
        qp.context->device->transport_type == IBV_TRANSPORT_IWARP ? vs_ending_asked : vs_ending_none;
    facts.counts_unsignaled = 1;
    facts.number = vs_key_qp(number.key);
    facts.row = vs_key_row(number.key);
    facts.type = qp.qp_type;
    facts.state = qp.state;
    facts.restarted = restarted ? 1 : 0;
    facts.srq = qp.srq != nullptr ? 1 : 0;
    *number.facts = facts;
    __atomic_store_n(&number.facts->open, 1, __ATOMIC_RELEASE);
}

}  // namespace

void QpNumber::take(CellLink& link) {
    CellLink** list = ends_a_send(link.cell->key) ? &send_completions : &other_cells;
    link.next = __atomic_load_n(list, __ATOMIC_RELAXED);
    while (!__atomic_compare_exchange_n(list, &link.next, &link, true, __ATOMIC_RELEASE, __ATOMIC_RELAXED))
        continue;
}

uint64_t QpNumber::signaled_requests() const {
    uint64_t total = 0;
    for (const CellLink* link = __atomic_load_n(&other_cells, __ATOMIC_ACQUIRE); link != nullptr;
         link = link->next) {
        const uint64_t counted = link->cell->key;
        if (vs_key_kind(counted) == vs_kind_send && (vs_key_a(counted) & VS_SIGNALED) != 0)
            total += link->count();
    }
    return total;
}

uint64_t QpNumber::completed_requests() const {
    uint64_t total = never_completed;
    for (const CellLink* link = __atomic_load_n(&send_completions, __ATOMIC_ACQUIRE); link != nullptr;
         link = link->next)
        total += link->count();
    return total;
}

QpNumber* find_qp_number(uint64_t key, bool may_add) {
    key -= vs_key_what(key);
    if (QpNumber* known = numbers.find(key)) return &of_this_process(*known);
    if (spare == nullptr && may_add) spare = allocate<QpNumber>();
    if (spare == nullptr || !numbers.insert(key, spare)) return nullptr;
    QpNumber& number = of_this_process(*std::exchange(spare, spare->next));
    number = {.key = key, .facts = number.facts, .forks = fork_count};
    return &number;
}

void open_qp_number(Object& qp) {
    const auto& made = *static_cast<const ibv_qp*>(qp.address);
    free_oldest_destroyed();
    QpNumber* number = find_qp_number(vs_whose(qp.context->row, vs_qp(made.qp_num)), true);
    if (number == nullptr) return segment::lose(vs_loss_objects_full);
    // Its last QP's destroy may not have returned yet.
    if (Object* last = std::exchange(number->qp, &qp)) {
        last->number = nullptr;
        last->facts = nullptr;
    }
    if (std::exchange(number->is_destroyed, false)) --destroyed_count;
    number->forget_outstanding();
    write_record(*number, made, number->send_completions != nullptr || number->other_cells != nullptr);
    qp.number = number;
    qp.facts = number->facts;
    for (const ibv_cq* cq : {made.send_cq, made.recv_cq}) forget_completion_cells(cq, vs_qp(made.qp_num));
}

void close_qp_number(Object& qp) {
    QpNumber* number = std::exchange(qp.number, nullptr);
    if (number == nullptr) return;
    if (qp.facts != nullptr) std::exchange(qp.facts, nullptr)->open = 0;
    number->qp = nullptr;
    number->is_destroyed = true;
    ++destroyed_count;
    if (std::exchange(number->is_listed, true)) return;
    number->next = nullptr;
    (oldest_destroyed != nullptr ? newest_destroyed->next : oldest_destroyed) = number;
    newest_destroyed = number;
}

}  // namespace verbstat::preload
