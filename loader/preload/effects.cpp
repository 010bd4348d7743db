#include "loader/preload/effects.h"

#include "loader/preload/system.h"
#include "loader/preload/wrappers.h"

namespace verbstat::preload {
namespace {

// A parent domain or an imported object is freed like the others, but was never created here.
bool may_be_vendor_made(vs_object type) {
    return type != vs_object_pd && type != vs_object_mr && type != vs_object_ctx;
}

void created_qp(const Call& call, Object& qp) {
    if (call.verb.id == vs_verb_open_qp) return;
    // The extended attributes begin with the classic ones.
    const auto& attributes = *call.argument<ibv_qp_init_attr_ex>(1);
    qp.send_sges = static_cast<int>(attributes.cap.max_send_sge);
    qp.recv_sges = static_cast<int>(attributes.cap.max_recv_sge);
    const auto& made = *static_cast<ibv_qp*>(qp.address);
    if ((call.verb.id & VS_EXTENDED) != 0 && (attributes.comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) != 0)
        qp.flags = attributes.send_ops_flags;
    if (made.qp_type != IBV_QPT_RC && made.qp_type != IBV_QPT_UC && made.qp_type != IBV_QPT_UD) return;
    for (ibv_cq* cq : {made.send_cq, made.recv_cq}) {
        if (cq != nullptr) adopt(cq, vs_object_cq, *call.context);
    }
}

void created(Call& call, void* address) {
    const Locked locked;
    const vs_object type = call.verb.object;
    if (type == vs_object_ctx) call.context = open_context(static_cast<ibv_context*>(address));
    // An imported context is another process's creation.
    if (call.context == nullptr || call.verb.id == vs_verb_import_device) return;
    Object* object =
        track(address, type, *call.context, type == vs_object_mr ? static_cast<ibv_mr*>(address)->length : 0);
    if (object == nullptr) return;
    if (type == vs_object_qp) created_qp(call, *object);
    if (type == vs_object_wq) wrap_work_queue(*object);
    if (type == vs_object_cq && (call.verb.id & VS_EXTENDED) != 0) {
        object->flags = call.argument<ibv_cq_init_attr_ex>(1)->wc_flags;
        wrap_extended_cq(*object);
    }
}

// mlx5 swaps wr_complete as a QP changes state.
void modified_qp(const Call& call) {
    const Locked locked;
    Object* qp = adopt(call.argument<void>(0), vs_object_qp, *call.context);
    if (qp != nullptr && qp->originals != nullptr) wrap_extended_qp(*qp);
}

void reregistered_mr(const Call& call) {
    const Locked locked;
    const auto* mr = call.argument<ibv_mr>(0);
    if (Object* object = find_object(mr)) resize(*object, mr->length);
}

}  // namespace

void before_call(Call& call) {
    if (call.verb.id == vs_verb_modify_qp) call.qp = vs_qp(call.argument<ibv_qp>(0)->qp_num);
    if (call.verb.does != Does::destroy) return;
    const Locked locked;
    void* address = call.argument<void>(0);
    Object* object = find_object(address);
    if (object == nullptr && may_be_vendor_made(call.verb.object))
        object = adopt(address, call.verb.object, *call.context);
    // If it is dying already, this call is nested in the one that will count it.
    if (object != nullptr && !object->dying) {
        begin_destroy(*object);
        call.doomed = object;
    }
    // Closing cannot fail, and the address may be reused before it returns.
    if (call.verb.object == vs_object_ctx) close_context(*call.context);
}

void after_call(Call& call, Word result, bool succeeded) {
    if (call.doomed != nullptr) {
        const Locked locked;
        end_destroy(*call.doomed, succeeded);
    } else if (call.verb.does == Does::create && succeeded) {
        created(call, reinterpret_cast<void*>(result));
    } else if (call.verb.id == vs_verb_modify_qp || call.verb.id == vs_verb_query_qp) {
        modified_qp(call);
    } else if (call.verb.id == vs_verb_rereg_mr && succeeded) {
        reregistered_mr(call);
    }
}

void found_extended_qp(ibv_qp_ex* qp) {
    Context* context = find_context(qp->qp_base.context);
    if (context == nullptr || is_wrapped(*qp)) return;
    const Locked locked;
    if (Object* object = adopt(qp, vs_object_qp, *context)) wrap_extended_qp(*object);
}

}  // namespace verbstat::preload
