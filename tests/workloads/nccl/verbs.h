// libibverbs as NCCL loads it: by dlopen, with each symbol at a fixed version.
#pragma once

#include <dlfcn.h>
#include <infiniband/verbs.h>

#include "common/require.h"

struct Verbs {
#define LOAD(name, version)      \
    decltype(&ibv_##name) name = \
        reinterpret_cast<decltype(name)>(required(dlvsym(library, "ibv_" #name, version), #name))

    void* library = required(dlopen("libibverbs.so.1", RTLD_NOW), "dlopen");
    LOAD(fork_init, "IBVERBS_1.1");
    LOAD(get_device_list, "IBVERBS_1.1");
    LOAD(free_device_list, "IBVERBS_1.1");
    LOAD(open_device, "IBVERBS_1.1");
    LOAD(get_async_event, "IBVERBS_1.1");
    LOAD(query_device, "IBVERBS_1.1");
    LOAD(query_port, "IBVERBS_1.1");
    LOAD(query_gid, "IBVERBS_1.1");
    LOAD(alloc_pd, "IBVERBS_1.1");
    LOAD(dealloc_pd, "IBVERBS_1.1");
    LOAD(reg_mr, "IBVERBS_1.1");
    LOAD(reg_mr_iova2, "IBVERBS_1.8");
    LOAD(reg_dmabuf_mr, "IBVERBS_1.12");
    LOAD(dereg_mr, "IBVERBS_1.1");
    LOAD(create_cq, "IBVERBS_1.1");
    LOAD(destroy_cq, "IBVERBS_1.1");
    LOAD(create_qp, "IBVERBS_1.1");
    LOAD(modify_qp, "IBVERBS_1.1");
    LOAD(destroy_qp, "IBVERBS_1.1");
    LOAD(query_ece, "IBVERBS_1.10");
    LOAD(set_ece, "IBVERBS_1.10");

#undef LOAD
};
