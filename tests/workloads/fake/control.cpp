// The fake provider's exported verbs for PDs, memory, SRQs and AHs.

#include "fake/provider.h"

#undef ibv_reg_mr
#undef ibv_reg_mr_iova

using fake::inside;
using fake::make;

namespace {

ibv_mr* make_mr(ibv_pd* pd, void* address, size_t length) {
    ++inside<fake::Pd>(pd).users;
    return new ibv_mr{pd->context, pd, address, length, 0, fake::good_rkey, fake::good_rkey};
}

ibv_pd* make_pd(ibv_context* context) { return &(new fake::Pd{{context, 0}, 0})->pd; }

}  // namespace

ibv_srq* fake::create_srq(ibv_pd* pd, const ibv_srq_attr& attributes) {
    auto* srq = new Srq{{}, {attributes.max_sge, 0}};
    srq->srq.context = pd->context;
    srq->srq.pd = pd;
    return &srq->srq;
}

extern "C" {

ibv_pd* ibv_alloc_pd(ibv_context* context) { return make_pd(context); }

int ibv_dealloc_pd(ibv_pd* pd) {
    if (inside<fake::Pd>(pd).users > 0) return EBUSY;
    delete &inside<fake::Pd>(pd);
    return 0;
}

ibv_mr* ibv_reg_mr_iova2(ibv_pd* pd, void* addr, size_t length, uint64_t /*iova*/, unsigned access) {
    if ((access & IBV_ACCESS_REMOTE_WRITE) && !(access & IBV_ACCESS_LOCAL_WRITE)) return fake::fail(EINVAL);
    if (length == fake::exhausting_region) return fake::fail(ENOMEM);
    return make_mr(pd, addr, length);
}

// As in the real library, these two go through the PLT.
ibv_mr* ibv_reg_mr(ibv_pd* pd, void* addr, size_t length, int access) {
    return ibv_reg_mr_iova2(pd, addr, length, reinterpret_cast<uintptr_t>(addr), access);
}

ibv_mr* ibv_reg_mr_iova(ibv_pd* pd, void* addr, size_t length, uint64_t iova, int access) {
    return ibv_reg_mr_iova2(pd, addr, length, iova, access);
}

ibv_mr* ibv_reg_dmabuf_mr(ibv_pd* pd, uint64_t /*offset*/, size_t length, uint64_t /*iova*/, int /*fd*/,
                          int /*access*/) {
    return make_mr(pd, nullptr, length);
}

int ibv_rereg_mr(ibv_mr* mr, int /*flags*/, ibv_pd* /*pd*/, void* addr, size_t length, int /*access*/) {
    if (fake::device_number(mr->context) == 1) {
        errno = EOPNOTSUPP;
        return IBV_REREG_MR_ERR_CMD;
    }
    mr->addr = addr;
    mr->length = length;
    return 0;
}

int ibv_dereg_mr(ibv_mr* mr) {
    --inside<fake::Pd>(mr->pd).users;
    delete mr;
    return 0;
}

ibv_pd* ibv_import_pd(ibv_context* context, uint32_t /*pd_handle*/) { return make_pd(context); }
void ibv_unimport_pd(ibv_pd* pd) { delete &inside<fake::Pd>(pd); }
ibv_mr* ibv_import_mr(ibv_pd* pd, uint32_t /*mr_handle*/) { return make<ibv_mr>(pd->context); }
void ibv_unimport_mr(ibv_mr* mr) { delete mr; }
ibv_dm* ibv_import_dm(ibv_context* context, uint32_t /*dm_handle*/) { return make<ibv_dm>(context); }
void ibv_unimport_dm(ibv_dm* dm) { delete dm; }

ibv_srq* ibv_create_srq(ibv_pd* pd, ibv_srq_init_attr* srq_init_attr) {
    return fake::create_srq(pd, srq_init_attr->attr);
}

int ibv_modify_srq(ibv_srq* /*srq*/, ibv_srq_attr* /*srq_attr*/, int /*srq_attr_mask*/) { return 0; }
int ibv_query_srq(ibv_srq* /*srq*/, ibv_srq_attr* /*srq_attr*/) { return 0; }

int ibv_destroy_srq(ibv_srq* srq) {
    delete &inside<fake::Srq>(srq);
    return 0;
}

ibv_ah* ibv_create_ah(ibv_pd* pd, ibv_ah_attr* attr) {
    if (attr->port_num != 1) return fake::fail(EINVAL);
    return new ibv_ah{pd->context, pd, 0};
}

int ibv_init_ah_from_wc(ibv_context* context, uint8_t port_num, ibv_wc* /*wc*/, ibv_grh* /*grh*/,
                        ibv_ah_attr* ah_attr) {
    *ah_attr = {};
    ah_attr->port_num = port_num;
    return ibv_query_gid(context, port_num, 0, &ah_attr->grh.dgid);
}

ibv_ah* ibv_create_ah_from_wc(ibv_pd* pd, ibv_wc* wc, ibv_grh* grh, uint8_t port_num) {
    ibv_ah_attr attributes;
    ibv_init_ah_from_wc(pd->context, port_num, wc, grh, &attributes);
    return ibv_create_ah(pd, &attributes);
}

int ibv_destroy_ah(ibv_ah* ah) {
    delete ah;
    return 0;
}

}  // extern "C"
