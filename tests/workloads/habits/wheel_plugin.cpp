// A plug-in that is linked to a copy of libibverbs under another name, as those in Python wheels are.

#include <infiniband/verbs.h>

#include "common/require.h"

extern "C" void run() {
    required(ibv_alloc_pd(required(ibv_open_device(ibv_get_device_list(nullptr)[0]), "open_device")),
             "alloc_pd");
}
