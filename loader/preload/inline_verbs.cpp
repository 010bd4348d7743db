// Wrappers for the control verbs that verbs.h calls through a context's tables.
#include <utility>

#include "loader/preload/control.h"
#include "loader/preload/wrappers.h"

namespace verbstat::preload {
namespace {

template <size_t index>
Word wrapper(VS_PARAMETERS) {
    const auto& [slot, verb] = kInlineVerbs[index];
    // The context is known, or this function would not be in its table.
    return call_control(verb, find_context(context_of(verb.on, a))->original(slot), VS_ARGUMENTS);
}

template <size_t... index>
void wrap_each(Context& context, std::index_sequence<index...> /*indexes*/) {
    (context.wrap(kInlineVerbs[index].slot, reinterpret_cast<void*>(&wrapper<index>)), ...);
}

}  // namespace

void wrap_inline_verbs(Context& context) {
    wrap_each(context, std::make_index_sequence<std::size(kInlineVerbs)>());
}

}  // namespace verbstat::preload
