// The floor for any preloaded counter: one provider, thread-local cells, no timing, and no reader but itself.

#include <dlfcn.h>
#include <infiniband/verbs.h>

#include <array>
#include <cstdio>

namespace {

// A power of two above every opcode and status, so that the bounds check is one instruction.
constexpr unsigned kSlots = 32;

struct Cells {
    unsigned long posts, polls;
    std::array<unsigned long, kSlots> requests, bytes, completions;
};

[[gnu::tls_model("initial-exec")]] thread_local Cells cells;
ibv_context_ops provider;

int post_send(ibv_qp* qp, ibv_send_wr* wr, ibv_send_wr** bad_wr) {
    const int result = provider.post_send(qp, wr, bad_wr);
    ++cells.posts;
    for (const ibv_send_wr* end = result == 0 ? nullptr : *bad_wr; wr != end; wr = wr->next) {
        const unsigned opcode = wr->opcode % kSlots;
        ++cells.requests[opcode];
        for (int i = 0; i < wr->num_sge; ++i) cells.bytes[opcode] += wr->sg_list[i].length;
    }
    return result;
}

int poll_cq(ibv_cq* cq, int num_entries, ibv_wc* wc) {
    const int found = provider.poll_cq(cq, num_entries, wc);
    ++cells.polls;
    for (int i = 0; i < found; ++i) ++cells.completions[wc[i].status % kSlots];
    return found;
}

[[gnu::destructor]] void report() {
    std::printf(R"({"posts": %lu, "polls": %lu, "requests": %lu, "bytes": %lu, "completions": %lu})"
                "\n",
                cells.posts, cells.polls, cells.requests[IBV_WR_RDMA_WRITE], cells.bytes[IBV_WR_RDMA_WRITE],
                cells.completions[IBV_WC_SUCCESS]);
}

}  // namespace

ibv_context* ibv_open_device(ibv_device* device) {
    auto* next = reinterpret_cast<decltype(&ibv_open_device)>(dlsym(RTLD_NEXT, "ibv_open_device"));
    ibv_context* context = next(device);
    if (context != nullptr) {
        provider = context->ops;
        context->ops.post_send = post_send;
        context->ops.poll_cq = poll_cq;
    }
    return context;
}
