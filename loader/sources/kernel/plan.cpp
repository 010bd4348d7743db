#include "loader/sources/kernel/plan.h"

#include <algorithm>

#include "bpf/hooks.h"

namespace verbstat {
namespace {

Hook named(const char* function, const char* module, bool at_return = true) {
    return {function, {function, module}, at_return};
}

bool is_probed(const Plan& plan, const KernelFunction& function) {
    return std::any_of(plan.hooks.begin(), plan.hooks.end(),
                       [&](const Hook& hook) { return hook.function == function; });
}

void add_driver_ops(const KernelDevices& devices, Plan& plan) {
#define NAME(op) #op,
    constexpr std::array<const char*, VS_DRIVER_OP_COUNT> kOps{VS_DRIVER_OPS(NAME)};
    for (size_t op = 0; op < kOps.size(); ++op) {
        int slot = 0;
        for (const auto& [index, device] : devices) {
            const auto& function = device.ops[op];
            if (!function || is_probed(plan, *function) || slot == VS_MAX_DRIVERS) continue;
            plan.hooks.push_back({kOps[op] + ("_" + std::to_string(slot++)), *function, true, true});
        }
    }
}

}  // namespace

bool Plan::covers(const KernelDevice& device) const {
    return std::all_of(device.ops.begin(), device.ops.end(),
                       [&](const auto& function) { return !function || is_probed(*this, *function); });
}

Plan make_plan(const PlanFacts& facts) {
    Plan plan{{named("rdma_restrack_add", "ib_core", false), named("rdma_restrack_del", "ib_core", false)}};
    if (facts.user_space) {
        plan.hooks.insert(
            plan.hooks.end(),
            {named("rdma_alloc_commit_uobject", "ib_uverbs", false),
             named("uverbs_destroy_uobject", "ib_uverbs"), named("ib_uverbs_ioctl", "ib_uverbs"),
             named("ib_uverbs_write", "ib_uverbs"), named("rdma_create_user_ah", "ib_core", false)});
    }
    if (facts.user_space && facts.clues) {
        plan.hooks.insert(plan.hooks.end(),
                          {named("ib_create_qp_user", "ib_core"), named("ib_modify_qp_with_udata", "ib_core"),
                           named("ib_umem_get", "ib_uverbs")});
    }
    if (facts.census)
        plan.hooks.insert(plan.hooks.end(),
                          {named("rdma_restrack_get", "ib_core", false), named("ib_query_qp", "ib_core")});
    if (facts.consumers) {
#define HOOK(function, ...) named(#function, "ib_core"),
        plan.hooks.insert(plan.hooks.end(), {VS_KERNEL_CREATES(HOOK) VS_KERNEL_USES(HOOK)});
        add_driver_ops(facts.devices, plan);
    }
    return plan;
}

}  // namespace verbstat
