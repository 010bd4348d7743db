// The ops that only fake0 has. They succeed and do nothing.

#include "fake/provider.h"

namespace fake {
namespace {

ibv_context* context_of(ibv_context* context) { return context; }

template <typename T>
ibv_context* context_of(T* object) {
    return object->context;
}

// The slot's own type supplies each op's signature.
template <typename First, typename... Rest>
void succeeds(int (*&slot)(First*, Rest...)) {
    slot = [](First* first, Rest... /*rest*/) {
        check_device<0>(context_of(first));
        return 0;
    };
}

template <typename T, typename First, typename... Rest>
void creates(T* (*&slot)(First*, Rest...)) {
    slot = [](First* first, Rest... /*rest*/) {
        check_device<0>(context_of(first));
        return make<T>(context_of(first));
    };
}

template <typename T>
void destroys(int (*&slot)(T*)) {
    slot = [](T* object) {
        check_device<0>(object->context);
        delete object;
        return 0;
    };
}

ibv_mr* make_mr(ibv_pd* pd, size_t length) {
    ++inside<Pd>(pd).users;
    return new ibv_mr{pd->context, pd, nullptr, length, 0, good_rkey, good_rkey};
}

void set_memory_ops(verbs_context& ops) {
    ops.context.ops.alloc_mw = [](ibv_pd* pd, ibv_mw_type type) {
        return new ibv_mw{pd->context, pd, good_rkey, 0, type};
    };
    ops.context.ops.bind_mw = [](ibv_qp* qp, ibv_mw* /*mw*/, ibv_mw_bind* bind) {
        execute(inside<Qp>(qp), {IBV_WR_BIND_MW, (bind->send_flags & IBV_SEND_SIGNALED) != 0, 0, 0, 0});
        return 0;
    };
    destroys(ops.context.ops.dealloc_mw);
    succeeds(ops.advise_mr);
    ops.alloc_null_mr = [](ibv_pd* pd) { return make_mr(pd, SIZE_MAX); };
    ops.reg_dm_mr = [](ibv_pd* pd, ibv_dm* /*dm*/, uint64_t /*offset*/, size_t length, unsigned /*access*/) {
        return make_mr(pd, length);
    };
    creates(ops.alloc_dm);
    destroys(ops.free_dm);
}

void set_steering_ops(verbs_context& ops) {
    creates(ops.ibv_create_flow);
    destroys(ops.ibv_destroy_flow);
    creates(ops.create_flow_action_esp);
    succeeds(ops.modify_flow_action_esp);
    destroys(ops.destroy_flow_action);
    creates(ops.create_counters);
    succeeds(ops.attach_counters_point_flow);
    succeeds(ops.read_counters);
    destroys(ops.destroy_counters);
    ops.create_wq = [](ibv_context* context, ibv_wq_init_attr* /*attributes*/) {
        auto* wq = make<ibv_wq>(context);
        succeeds(wq->post_recv);
        return wq;
    };
    succeeds(ops.modify_wq);
    destroys(ops.destroy_wq);
    creates(ops.create_rwq_ind_table);
    destroys(ops.destroy_rwq_ind_table);
}

}  // namespace

void set_optional_ops(verbs_context& context) {
    set_memory_ops(context);
    set_steering_ops(context);
    creates(context.alloc_td);
    destroys(context.dealloc_td);
    context.alloc_parent_domain = [](ibv_context* device, ibv_parent_domain_init_attr* /*attributes*/) {
        return &(new Pd{{device, 0}, 0})->pd;
    };
    creates(context.open_xrcd);
    destroys(context.close_xrcd);
    context.open_qp = [](ibv_context* device, ibv_qp_open_attr* /*attributes*/) {
        ibv_qp* qp = &(new Qp{})->qp.qp_base;
        qp->context = device;
        return qp;
    };
    succeeds(context.modify_qp_rate_limit);
    succeeds(context.modify_cq);
    succeeds(context.post_srq_ops);
    succeeds(context.get_srq_num);
    succeeds(context.query_rt_values);
}

}  // namespace fake
