// A user's own LD_PRELOAD library: it wraps one verb, and says so at each call.

#include <dlfcn.h>
#include <infiniband/verbs.h>

#include "common/require.h"

ibv_pd* ibv_alloc_pd(ibv_context* context) {
    // RTLD_NEXT is relative to the caller, so this finds itself if dlsym is wrapped carelessly.
    static const auto next = reinterpret_cast<decltype(&ibv_alloc_pd)>(dlsym(RTLD_NEXT, "ibv_alloc_pd"));
    static thread_local bool inside = false;
    require(next != nullptr && !inside, "finding the next ibv_alloc_pd");
    std::fputs("shim: alloc_pd\n", stderr);
    inside = true;
    ibv_pd* pd = next(context);
    inside = false;
    return pd;
}
