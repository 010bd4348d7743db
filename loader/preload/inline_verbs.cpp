// The control verbs that verbs.h calls straight through a context's tables.
#include <utility>

#include "loader/preload/control.h"
#include "loader/preload/wrappers.h"

namespace verbstat::preload {
namespace {

struct InlineVerb {
    ptrdiff_t slot;
    Verb verb;
};

constexpr uint16_t extended(vs_verb verb) { return verb | +VS_EXTENDED; }

constexpr InlineVerb kVerbs[] = {
    {VS_CLASSIC_SLOT(alloc_mw), VS_CREATES(vs_verb_alloc_mw, object, mw)},
    {VS_CLASSIC_SLOT(bind_mw), VS_ACTS(vs_verb_bind_mw, object, status)},
    {VS_CLASSIC_SLOT(dealloc_mw), VS_DESTROYS(vs_verb_dealloc_mw, object, mw)},
    {VS_EXTENDED_SLOT(query_port), VS_ACTS(vs_verb_query_port, context, status)},
    {VS_EXTENDED_SLOT(query_device_ex), VS_ACTS(extended(vs_verb_query_device), context, status)},
    {VS_EXTENDED_SLOT(query_rt_values), VS_ACTS(vs_verb_query_rt_values, context, status)},
    {VS_EXTENDED_SLOT(advise_mr), VS_ACTS(vs_verb_advise_mr, object, status)},
    {VS_EXTENDED_SLOT(alloc_null_mr), VS_ACTS(vs_verb_alloc_null_mr, object, pointer)},
    {VS_EXTENDED_SLOT(reg_dm_mr), VS_CREATES(vs_verb_reg_dm_mr, object, mr)},
    {VS_EXTENDED_SLOT(alloc_dm), VS_CREATES(vs_verb_alloc_dm, context, dm)},
    {VS_EXTENDED_SLOT(free_dm), VS_DESTROYS(vs_verb_free_dm, object, dm)},
    {VS_EXTENDED_SLOT(create_counters), VS_CREATES(vs_verb_create_counters, context, counters)},
    {VS_EXTENDED_SLOT(attach_counters_point_flow),
     VS_ACTS(vs_verb_attach_counters_point_flow, object, status)},
    {VS_EXTENDED_SLOT(read_counters), VS_ACTS(vs_verb_read_counters, object, status)},
    {VS_EXTENDED_SLOT(destroy_counters), VS_DESTROYS(vs_verb_destroy_counters, object, counters)},
    {VS_EXTENDED_SLOT(create_flow_action_esp),
     VS_CREATES(vs_verb_create_flow_action_esp, context, flow_action)},
    {VS_EXTENDED_SLOT(modify_flow_action_esp), VS_ACTS(vs_verb_modify_flow_action_esp, object, status)},
    {VS_EXTENDED_SLOT(destroy_flow_action), VS_DESTROYS(vs_verb_destroy_flow_action, object, flow_action)},
    {VS_EXTENDED_SLOT(ibv_create_flow), VS_CREATES(vs_verb_create_flow, object, flow)},
    {VS_EXTENDED_SLOT(ibv_destroy_flow), VS_DESTROYS(vs_verb_destroy_flow, flow, flow)},
    {VS_EXTENDED_SLOT(alloc_parent_domain), VS_ACTS(vs_verb_alloc_parent_domain, context, pointer)},
    {VS_EXTENDED_SLOT(alloc_td), VS_ACTS(vs_verb_alloc_td, context, pointer)},
    {VS_EXTENDED_SLOT(dealloc_td), VS_ACTS(vs_verb_dealloc_td, object, status)},
    {VS_EXTENDED_SLOT(create_cq_ex), VS_CREATES(extended(vs_verb_create_cq), context, cq)},
    {VS_EXTENDED_SLOT(modify_cq), VS_ACTS(vs_verb_modify_cq, object, status)},
    {VS_EXTENDED_SLOT(create_qp_ex), VS_CREATES(extended(vs_verb_create_qp), context, qp)},
    {VS_EXTENDED_SLOT(open_qp), VS_CREATES(vs_verb_open_qp, context, qp)},
    {VS_EXTENDED_SLOT(modify_qp_rate_limit), VS_ACTS(vs_verb_modify_qp_rate_limit, object, status)},
    {VS_EXTENDED_SLOT(create_srq_ex), VS_CREATES(extended(vs_verb_create_srq), context, srq)},
    {VS_EXTENDED_SLOT(get_srq_num), VS_ACTS(vs_verb_get_srq_num, object, status)},
    {VS_EXTENDED_SLOT(create_wq), VS_CREATES(vs_verb_create_wq, context, wq)},
    {VS_EXTENDED_SLOT(modify_wq), VS_ACTS(vs_verb_modify_wq, object, status)},
    {VS_EXTENDED_SLOT(destroy_wq), VS_DESTROYS(vs_verb_destroy_wq, object, wq)},
    {VS_EXTENDED_SLOT(create_rwq_ind_table),
     VS_CREATES(vs_verb_create_rwq_ind_table, context, rwq_ind_table)},
    {VS_EXTENDED_SLOT(destroy_rwq_ind_table),
     VS_DESTROYS(vs_verb_destroy_rwq_ind_table, object, rwq_ind_table)},
    {VS_EXTENDED_SLOT(open_xrcd), VS_CREATES(vs_verb_open_xrcd, context, xrcd)},
    {VS_EXTENDED_SLOT(close_xrcd), VS_DESTROYS(vs_verb_close_xrcd, object, xrcd)},
};

template <size_t index>
Word wrapper(VS_PARAMETERS) {
    const auto& [slot, verb] = kVerbs[index];
    // The context is known, or this function would not be in its table.
    return call_control(verb, find_context(context_of(verb.on, a))->original(slot), VS_ARGUMENTS);
}

template <size_t... index>
void wrap_each(Context& context, std::index_sequence<index...> /*indexes*/) {
    (context.wrap(kVerbs[index].slot, reinterpret_cast<void*>(&wrapper<index>)), ...);
}

}  // namespace

void wrap_inline_verbs(Context& context) {
    wrap_each(context, std::make_index_sequence<std::size(kVerbs)>());
}

}  // namespace verbstat::preload
