#include "loader/preload/retries.h"

#include <algorithm>

#include "loader/preload/cells.h"

namespace verbstat::preload {
namespace {

uint64_t destination_of(const ibv_ah_attr& attributes) {
    const vs_address address = address_of(attributes);
    return vs_destination(&address, 0);
}

// What a second call must have in common with the first, besides the verb and the device.
uint64_t subject_of(const Call& call) {
    const Arguments& arguments = call.arguments;
    switch (call.verb.id & ~VS_EXTENDED) {
        case vs_verb_modify_qp: {
            const auto& asked = *call.argument<ibv_qp_attr>(1);
            const uint64_t step =
                vs_mix(call.qp, (arguments[2] & IBV_QP_STATE) != 0 ? asked.qp_state : IBV_QPS_UNKNOWN);
            return vs_mix(step, (arguments[2] & IBV_QP_DEST_QPN) != 0 ? asked.dest_qp_num : 0);
        }
        case vs_verb_create_ah: return destination_of(*call.argument<ibv_ah_attr>(1));
        case vs_verb_create_qp: return call.argument<ibv_qp_init_attr>(1)->qp_type;
        case vs_verb_reg_dmabuf_mr: return vs_mix(arguments[1], arguments[2]);
        default: break;
    }
    if (call.verb.region == MemoryArguments::attributes) return *call.argument<size_t>(1);  // the length
    if (call.verb.region != MemoryArguments::none) return vs_mix(arguments[1], arguments[2]);
    return call.verb.does == Does::create ? 0 : arguments[0];
}

}  // namespace

void remember_failure(const Call& call, uint64_t key) {
    const Locked locked;
    if (!enrol_thread()) return;
    auto*& failed = this_thread->failed_calls;
    if (failed == nullptr) failed = allocate<std::remove_reference_t<decltype(*failed)>>();
    if (failed == nullptr) return;
    const FailedCall fresh{cell(key), key, subject_of(call), 0};
    auto* place = std::ranges::find_if(
        *failed, [&](const FailedCall& known) { return known.key == key && known.subject == fresh.subject; });
    if (place == failed->end()) place = std::ranges::find(*failed, 0, &FailedCall::key);
    if (place == failed->end()) place = failed->begin() + fresh.cell->count % failed->size();
    if (place->key != key || place->subject != fresh.subject) *place = fresh;
    ++place->times;
}

void note_success(const Call& call, uint32_t row) {
    if (this_thread->failed_calls == nullptr) return;
    const bool goes_on = call.verb.does == Does::create || call.verb.id == vs_verb_modify_qp;
    for (FailedCall& failed : *this_thread->failed_calls) {
        if (failed.key == 0) continue;
        const bool is_retry = ((vs_key_a(failed.key) ^ call.verb.id) & ~VS_EXTENDED) == 0 &&
                              vs_key_row(failed.key) == row && failed.subject == subject_of(call);
        // The cell may have passed to another QP since.
        if (is_retry && failed.cell->key == failed.key) failed.cell->extra += failed.times;
        // A program that goes on to other work has given up, unless it was searching for a size.
        if (is_retry || (goes_on && vs_key_b(failed.key) != EINVAL)) failed = {};
    }
}

}  // namespace verbstat::preload
