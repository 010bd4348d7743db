#include "loader/preload/exports.h"

#include <cerrno>

#include "loader/preload/control.h"
#include "loader/preload/effects.h"
#include "loader/preload/symbols.h"

// clang-format off
// Symbol, version, description. The entries of version 1.0 need no wrapper: they call these.
#define COUNTED(X) \
    X(ibv_open_device, "1.1", VS_CREATES(vs_verb_open_device, device, ctx)) \
    X(ibv_import_device, "1.10", VS_CREATES(vs_verb_import_device, descriptor, ctx)) \
    X(ibv_close_device, "1.1", VS_DESTROYS(vs_verb_close_device, context, ctx)) \
    X(ibv_query_device, "1.1", VS_ACTS(vs_verb_query_device, context, status)) \
    X(ibv_query_port, "1.1", VS_ACTS(vs_verb_query_port, context, status)) \
    X(ibv_query_port_speed, "1.16", VS_ACTS(vs_verb_query_port_speed, context, status)) \
    X(ibv_query_gid, "1.1", VS_ACTS(vs_verb_query_gid, context, status)) \
    X(_ibv_query_gid_ex, "1.11", VS_ACTS(vs_verb_query_gid, context, status)) \
    X(_ibv_query_gid_table, "1.11", VS_ACTS(vs_verb_query_gid_table, context, count)) \
    X(ibv_query_pkey, "1.1", VS_ACTS(vs_verb_query_pkey, context, status)) \
    X(ibv_get_pkey_index, "1.5", VS_ACTS(vs_verb_get_pkey_index, context, count)) \
    X(ibv_get_async_event, "1.1", VS_ACTS(vs_verb_get_async_event, context, event)) \
    X(ibv_ack_async_event, "1.1", VS_ACTS(vs_verb_ack_async_event, event, nothing)) \
    X(ibv_alloc_pd, "1.1", VS_CREATES(vs_verb_alloc_pd, context, pd)) \
    X(ibv_dealloc_pd, "1.1", VS_DESTROYS(vs_verb_dealloc_pd, object, pd)) \
    X(ibv_import_pd, "1.10", VS_ACTS(vs_verb_import_pd, context, pointer)) \
    X(ibv_unimport_pd, "1.10", VS_ACTS(vs_verb_unimport_pd, object, nothing)) \
    X(ibv_reg_mr, "1.1", VS_CREATES(vs_verb_reg_mr, object, mr)) \
    X(ibv_reg_mr_iova, "1.7", VS_CREATES(vs_verb_reg_mr, object, mr)) \
    X(ibv_reg_mr_iova2, "1.8", VS_CREATES(vs_verb_reg_mr, object, mr)) \
    X(ibv_reg_mr_ex, "1.15", VS_CREATES(vs_verb_reg_mr, object, mr)) \
    X(ibv_reg_buf_mr, "1.17", VS_CREATES(vs_verb_reg_mr, object, mr)) \
    X(ibv_reg_dmabuf_mr, "1.12", VS_CREATES(vs_verb_reg_dmabuf_mr, object, mr)) \
    X(ibv_rereg_mr, "1.1", VS_ACTS(vs_verb_rereg_mr, object, code)) \
    X(ibv_dereg_mr, "1.1", VS_DESTROYS(vs_verb_dereg_mr, object, mr)) \
    X(ibv_import_mr, "1.10", VS_ACTS(vs_verb_import_mr, object, pointer)) \
    X(ibv_unimport_mr, "1.10", VS_ACTS(vs_verb_unimport_mr, object, nothing)) \
    X(ibv_import_dm, "1.13", VS_ACTS(vs_verb_import_dm, context, pointer)) \
    X(ibv_unimport_dm, "1.13", VS_ACTS(vs_verb_unimport_dm, object, nothing)) \
    X(ibv_alloc_dmah, "1.15", VS_ACTS(vs_verb_alloc_dmah, context, pointer)) \
    X(ibv_dealloc_dmah, "1.15", VS_ACTS(vs_verb_dealloc_dmah, object, status)) \
    X(ibv_create_comp_channel, "1.0", VS_ACTS(vs_verb_create_comp_channel, context, pointer)) \
    X(ibv_destroy_comp_channel, "1.0", VS_ACTS(vs_verb_destroy_comp_channel, object, status)) \
    X(ibv_create_cq, "1.1", VS_CREATES(vs_verb_create_cq, context, cq)) \
    X(ibv_resize_cq, "1.1", VS_ACTS(vs_verb_resize_cq, object, status)) \
    X(ibv_destroy_cq, "1.1", VS_DESTROYS(vs_verb_destroy_cq, object, cq)) \
    X(ibv_get_cq_event, "1.1", VS_ACTS(vs_verb_get_cq_event, object, event)) \
    X(ibv_ack_cq_events, "1.1", VS_ACTS(vs_verb_ack_cq_events, object, nothing)) \
    X(ibv_create_srq, "1.1", VS_CREATES(vs_verb_create_srq, object, srq)) \
    X(ibv_modify_srq, "1.1", VS_ACTS(vs_verb_modify_srq, object, status)) \
    X(ibv_query_srq, "1.1", VS_ACTS(vs_verb_query_srq, object, status)) \
    X(ibv_destroy_srq, "1.1", VS_DESTROYS(vs_verb_destroy_srq, object, srq)) \
    X(ibv_create_qp, "1.1", VS_CREATES(vs_verb_create_qp, object, qp)) \
    X(ibv_modify_qp, "1.1", VS_ACTS(vs_verb_modify_qp, object, status)) \
    X(ibv_query_qp, "1.1", VS_ACTS(vs_verb_query_qp, object, status)) \
    X(ibv_query_qp_data_in_order, "1.14", VS_ACTS(vs_verb_query_qp_data_in_order, object, nothing)) \
    X(ibv_set_ece, "1.10", VS_ACTS(vs_verb_set_ece, object, status)) \
    X(ibv_query_ece, "1.10", VS_ACTS(vs_verb_query_ece, object, status)) \
    X(ibv_destroy_qp, "1.1", VS_DESTROYS(vs_verb_destroy_qp, object, qp)) \
    X(ibv_attach_mcast, "1.1", VS_ACTS(vs_verb_attach_mcast, object, status)) \
    X(ibv_detach_mcast, "1.1", VS_ACTS(vs_verb_detach_mcast, object, status)) \
    X(ibv_create_ah, "1.1", VS_CREATES(vs_verb_create_ah, object, ah)) \
    X(ibv_create_ah_from_wc, "1.1", VS_CREATES(vs_verb_create_ah_from_wc, object, ah)) \
    X(ibv_init_ah_from_wc, "1.1", VS_ACTS(vs_verb_init_ah_from_wc, context, status)) \
    X(ibv_destroy_ah, "1.1", VS_DESTROYS(vs_verb_destroy_ah, object, ah))
// clang-format on

// The C++ names have a prefix, since verbs.h declares the real ones with their real types.
#define DECLARE(name) extern "C" [[gnu::visibility("default")]] Word wrapped_##name(VS_PARAMETERS) asm(#name);
#define DECLARE_VERSIONED(name, version, ...) \
    DECLARE(name) asm(".symver " #name ", " #name "@@@IBVERBS_" version);
#define INDEX(name, ...) k_##name,
#define ENTRY(name, ...) {#name, reinterpret_cast<void*>(&wrapped_##name), nullptr},
#define DEFINE(name, version, verb)                                 \
    Word wrapped_##name(VS_PARAMETERS) {                            \
        static constexpr Verb kVerb = verb;                         \
        return call_export(exports[k_##name], kVerb, VS_ARGUMENTS); \
    }

namespace verbstat::preload {

COUNTED(DECLARE_VERSIONED)
DECLARE_VERSIONED(ibv_qp_to_qp_ex, "1.6", )
// Every open passes through it, a vendor's own too. Its private version changes between releases, and a
// definition without a version stands in for any.
DECLARE(verbs_open_device)

namespace {

enum Index { COUNTED(INDEX) INDEX(ibv_qp_to_qp_ex, ) INDEX(verbs_open_device, ) };
Export exports[] = {COUNTED(ENTRY) ENTRY(ibv_qp_to_qp_ex, ) ENTRY(verbs_open_device, )};

Word call_export(Export& symbol, const Verb& verb, const Arguments& arguments) {
    if (void* original = symbol.original()) return call_control(verb, original, arguments);
    // A weak reference found this library although libibverbs lacks the verb.
    errno = EOPNOTSUPP;
    return verb.returns == Returns::pointer ? 0 : verb.returns == Returns::status ? EOPNOTSUPP : -1;
}

}  // namespace

COUNTED(DEFINE)
DEFINE(verbs_open_device, "", VS_CREATES(vs_verb_open_device, device, ctx))

// No program can reach the ibv_wr_* functions of a QP without asking this first.
Word wrapped_ibv_qp_to_qp_ex(VS_PARAMETERS) {
    auto* original = reinterpret_cast<Function>(exports[k_ibv_qp_to_qp_ex].original());
    const Word qp = original != nullptr ? original(a, b, c, d, e, f) : 0;
    if (qp != 0) found_extended_qp(reinterpret_cast<ibv_qp_ex*>(qp));
    return qp;
}

void* Export::original() {
    void* found = __atomic_load_n(&cached_original, __ATOMIC_RELAXED);
    if (found == nullptr) __atomic_store_n(&cached_original, found = next_pinned(name), __ATOMIC_RELAXED);
    return found;
}

Export* find_export(const char* name) {
    for (Export& symbol : exports) {
        if (same_text(symbol.name, name)) return &symbol;
    }
    return nullptr;
}

}  // namespace verbstat::preload
