#include "loader/preload/retries.h"

#include <algorithm>

#include "loader/preload/cells.h"

namespace verbstat::preload {
namespace {

// What a second call must have in common with the first, besides the verb and the device.
uint64_t subject_of(const Call& call) {
    const uint32_t verb = call.verb.id & ~VS_EXTENDED;
    if (verb == vs_verb_modify_qp) {
        const bool has_state = (call.arguments[2] & IBV_QP_STATE) != 0;
        return vs_mix(call.arguments[0],
                      has_state ? call.argument<ibv_qp_attr>(1)->qp_state : IBV_QPS_UNKNOWN);
    }
    const MemoryArguments region = call.verb.region;
    if (region == MemoryArguments::attributes)
        return *call.argument<size_t>(1);  // they begin with the length
    if (region != MemoryArguments::none || verb == vs_verb_reg_dmabuf_mr)
        return vs_mix(call.arguments[1], call.arguments[2]);
    return call.verb.does == Does::create ? 0 : call.arguments[0];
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
    for (FailedCall& failed : *this_thread->failed_calls) {
        if (failed.key == 0 || ((vs_key_a(failed.key) ^ call.verb.id) & ~VS_EXTENDED) != 0 ||
            vs_key_row(failed.key) != row || failed.subject != subject_of(call))
            continue;
        // The cell may have passed to another QP since.
        if (failed.cell->key == failed.key) failed.cell->extra += failed.times;
        failed = {};
    }
}

}  // namespace verbstat::preload
