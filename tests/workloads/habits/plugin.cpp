// A plug-in that makes three regions, one of them through dlsym. That verb has only one version, so it means
// the same whether the plug-in is linked to libibverbs or not.

#include <dlfcn.h>
#include <infiniband/verbs.h>

#include <array>

#include "common/require.h"

extern "C" void run() {
    static std::array<char, 64> memory;
    const auto open = reinterpret_cast<decltype(&ibv_open_device)>(
        required(dlsym(RTLD_DEFAULT, "ibv_open_device"), "dlsym"));
    const auto list =
        reinterpret_cast<decltype(&ibv_get_device_list)>(dlsym(RTLD_DEFAULT, "ibv_get_device_list"));
    const auto allocate = reinterpret_cast<decltype(&ibv_alloc_pd)>(dlsym(RTLD_DEFAULT, "ibv_alloc_pd"));
    ibv_pd* pd = required(allocate(required(open(list(nullptr)[0]), "open_device")), "alloc_pd");
    const auto found = reinterpret_cast<decltype(&ibv_reg_mr_iova2)>(dlsym(RTLD_DEFAULT, "ibv_reg_mr_iova2"));
    required(found(pd, memory.data(), memory.size(), 0, 0), "reg_mr");
    for (int i = 0; i < 2; ++i) required(ibv_reg_mr_iova2(pd, memory.data(), memory.size(), 0, 0), "reg_mr");
}
