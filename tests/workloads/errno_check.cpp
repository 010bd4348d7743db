// Exits 0 if verbs leave errno and dlerror() just as the fake provider does: untouched, unless they fail.
//
// An observer has work of its own to do at the first call of a process, of a thread and of a forked child.

#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <sys/wait.h>

#include <climits>
#include <thread>

#include "common/require.h"

namespace {

constexpr int untouched = EDOM;

template <typename Call>
auto leaving(int expected, const char* what, const Call& call) {
    errno = untouched;
    auto result = call();
    require(errno == expected, what);
    require(dlerror() == nullptr, what);
    return result;
}

#define LEAVING(expected, call) leaving(expected, #call, [&] { return call; })

void exercise(ibv_cq* cq) {
    ibv_context* context = cq->context;
    ibv_wc completion;
    // Enough for some of the calls to be sampled.
    for (int i = 0; i < 10000; ++i) LEAVING(untouched, ibv_poll_cq(cq, 1, &completion));
    ibv_pd* pd = LEAVING(untouched, ibv_alloc_pd(context));
    LEAVING(EINVAL, ibv_reg_mr(pd, &completion, sizeof completion, +IBV_ACCESS_REMOTE_WRITE));
    LEAVING(EINVAL, ibv_create_cq(context, INT_MAX, nullptr, nullptr, 0));
    ibv_mr* mr = LEAVING(untouched, ibv_reg_mr(pd, &completion, sizeof completion, 0));
    require(LEAVING(untouched, ibv_dealloc_pd(pd)) == EBUSY, "a returned error");
    LEAVING(untouched, ibv_dereg_mr(mr));
    LEAVING(untouched, ibv_dealloc_pd(pd));
}

}  // namespace

int main() {
    ibv_device* device = LEAVING(untouched, ibv_get_device_list(nullptr))[0];
    ibv_context* context = LEAVING(untouched, ibv_open_device(device));
    ibv_cq* cq = LEAVING(untouched, ibv_create_cq(context, 16, nullptr, nullptr, 0));
    exercise(cq);
    std::thread(exercise, cq).join();
    if (LEAVING(untouched, fork()) == 0) {
        exercise(cq);
        _exit(0);
    }
    int status = 0;
    require(wait(&status) > 0 && status == 0, "the child");
    LEAVING(untouched, ibv_destroy_cq(cq));
    LEAVING(untouched, ibv_close_device(context));
}
