// Calls that are refused under a memlock limit, whether because of it or not.

#include <sys/mman.h>

#include "habits/habits.h"

namespace {

void* map(int64_t bytes, int protection) {
    return mmap(nullptr, bytes, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

void refused(const void* made) {
    require(made == nullptr, "being refused");
    fact("errno", errno);
}

ibv_pd* pd_of(ibv_context* context) { return required(ibv_alloc_pd(context), "alloc_pd"); }

// Memory that cannot be read stands for a GPU's.
template <int protection>
void region(ibv_context* context, int64_t bytes) {
    refused(ibv_reg_mr(pd_of(context), map(bytes, protection), bytes, unsigned{IBV_ACCESS_LOCAL_WRITE}));
}

void queue_pair(ibv_context* context, int64_t depth) {
    ibv_cq* cq = required(ibv_create_cq(context, 1, nullptr, nullptr, 0), "create_cq");
    ibv_qp_init_attr attributes{.send_cq = cq,
                                .recv_cq = cq,
                                .cap = {static_cast<uint32_t>(depth), 1, 1, 1, 0},
                                .qp_type = IBV_QPT_RC};
    refused(ibv_create_qp(pd_of(context), &attributes));
}

void shared_queue(ibv_context* context, int64_t depth) {
    ibv_srq_init_attr attributes{nullptr, {static_cast<uint32_t>(depth), 1, 0}};
    refused(ibv_create_srq(pd_of(context), &attributes));
}

}  // namespace

Habits pinning_habits() {
    return {{"refused_region", region<PROT_READ | PROT_WRITE>},
            {"refused_gpu_region", region<PROT_NONE>},
            {"refused_qp", queue_pair},
            {"refused_srq", shared_queue}};
}
