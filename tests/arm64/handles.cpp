// Creates and destroys 50 address handles on the first device.
#include <infiniband/verbs.h>

#include "tests/workloads/common/require.h"

int main() {
    ibv_device** devices = required(ibv_get_device_list(nullptr), "get_device_list");
    ibv_context* context = required(ibv_open_device(required(devices[0], "a device")), "open_device");
    ibv_pd* pd = required(ibv_alloc_pd(context), "alloc_pd");

    ibv_ah_attr address{.grh = {.sgid_index = 1, .hop_limit = 1}, .is_global = 1, .port_num = 1};
    require(ibv_query_gid(context, 1, 1, &address.grh.dgid) == 0, "query_gid");
    for (int i = 0; i < 50; ++i)
        require(ibv_destroy_ah(required(ibv_create_ah(pd, &address), "create_ah")) == 0, "destroy_ah");

    require(ibv_dealloc_pd(pd) == 0, "dealloc_pd");
    require(ibv_close_device(context) == 0, "close_device");
    ibv_free_device_list(devices);
}
