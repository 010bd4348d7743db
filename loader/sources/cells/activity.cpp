#include "loader/sources/cells/activity.h"

namespace verbstat {
namespace {

bool is_traffic(uint64_t key) {
    const uint32_t kind = vs_key_kind(key);
    return kind == vs_kind_send || kind == vs_kind_recv || kind == vs_kind_completion;
}

void add_traffic(Traffic& traffic, uint64_t key, uint64_t count) {
    const uint32_t a = vs_key_a(key);
    const uint32_t status = vs_key_b(key) & ~VS_NO_LENGTH;
    if (vs_key_kind(key) == vs_kind_send) {
        traffic.sends += count;
        if ((a & VS_SIGNALED) != 0) traffic.signaled += count;
    } else if (vs_key_kind(key) == vs_kind_recv) {
        traffic.receives += count;
    } else if (status != 0) {
        (status == VS_WC_FLUSHED ? traffic.flushes : traffic.errors) += count;
    } else {
        ((a & VS_WC_RECV) != 0 ? traffic.receive_completions : traffic.send_completions) += count;
    }
}

}  // namespace

uint32_t Activity::place_of(uint64_t key) {
    return is_traffic(key) && vs_key_qp(key) >= VS_QP_NUMBERED ? qps.place_of(vs_key_qp(key)) : kNoPlace;
}

void Activity::add(uint64_t key, uint32_t place, uint64_t count) {
    const uint32_t kind = vs_key_kind(key);
    const uint32_t a = vs_key_a(key);
    if (is_traffic(key)) traffic += count;
    if (place != kNoPlace) {
        add_traffic(qps[place], key, count);
    } else if (kind == vs_kind_completion) {
        anonymous = true;
    } else if (kind == vs_kind_calls && (a & ~VS_EXTENDED) == vs_verb_poll_cq) {
        polls += count;
    } else if (kind == vs_kind_blind && (a == vs_blind_mlx5_direct || a == vs_blind_efa_direct)) {
        direct = static_cast<vs_blind>(a);
    }
}

}  // namespace verbstat
