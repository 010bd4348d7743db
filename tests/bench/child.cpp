// The program under observation: times posts and polls, and knows nothing of who is counting them.

#include <infiniband/verbs.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <cstdlib>

#include "protocol.h"

namespace {

template <typename Call>
double nanoseconds_per_call(long calls_per_batch, int expected, Call call) {
    std::array<double, bench::kBatches> batches{};
    int wrong = 0;
    for (double& batch : batches) {
        const auto start = std::chrono::steady_clock::now();
        for (long i = 0; i < calls_per_batch; ++i) wrong |= call() ^ expected;
        const std::chrono::duration<double, std::nano> elapsed = std::chrono::steady_clock::now() - start;
        batch = elapsed.count() / static_cast<double>(calls_per_batch);
    }
    if (wrong != 0) {
        std::fputs("a verb did not return what the provider did\n", stderr);
        std::_Exit(1);
    }
    std::sort(batches.begin(), batches.end());
    return batches[batches.size() / 2];
}

}  // namespace

int main(int argc, char** argv) {
    const long calls = argc == 2 ? std::strtol(argv[1], nullptr, 10) : 0;
    if (calls <= 0) {
        std::fputs("usage: bench_child CALLS_PER_BATCH </dev/null\n", stderr);
        return 2;
    }
    // The parent closes our input once its probes are on.
    std::getchar();

    ibv_device** devices = ibv_get_device_list(nullptr);
    ibv_context* context = ibv_open_device(devices[0]);
    ibv_pd* pd = ibv_alloc_pd(context);
    ibv_cq* empty = ibv_create_cq(context, 16, nullptr, nullptr, 0);
    ibv_cq* full = ibv_create_cq(context, 16, context, nullptr, 0);
    ibv_qp_init_attr attributes{};
    attributes.send_cq = attributes.recv_cq = full;
    attributes.qp_type = IBV_QPT_RC;
    ibv_qp* qp = ibv_create_qp(pd, &attributes);

    ibv_sge buffer{0, bench::kMessageBytes, 0};
    ibv_send_wr request{};
    request.sg_list = &buffer;
    request.num_sge = 1;
    request.opcode = IBV_WR_RDMA_WRITE;
    request.send_flags = IBV_SEND_SIGNALED;
    ibv_send_wr* rejected = nullptr;
    ibv_wc completion{};

    const double post =
        nanoseconds_per_call(calls, 0, [&] { return ibv_post_send(qp, &request, &rejected); });
    const double miss = nanoseconds_per_call(calls, 0, [&] { return ibv_poll_cq(empty, 1, &completion); });
    const double hit = nanoseconds_per_call(calls, 1, [&] { return ibv_poll_cq(full, 1, &completion); });
    std::printf("%s %f %f %f\n", bench::kTimesTag, post, miss, hit);

    ibv_destroy_qp(qp);
    ibv_destroy_cq(full);
    ibv_destroy_cq(empty);
    ibv_dealloc_pd(pd);
    ibv_close_device(context);
    ibv_free_device_list(devices);
}
