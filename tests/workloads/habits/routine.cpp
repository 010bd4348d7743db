// Calls that fail in healthy programs.

#include <pthread.h>

#include <atomic>
#include <csignal>
#include <thread>

#include "habits/habits.h"

namespace {

ibv_qp* try_qp(const Link& link, uint32_t inline_bytes) {
    ibv_qp_init_attr attributes{.send_cq = link.sends.cq,
                                .recv_cq = link.sends.cq,
                                .cap = {8, 8, 1, 1, inline_bytes},
                                .qp_type = IBV_QPT_RC};
    return ibv_create_qp(link.pd, &attributes);
}

void probe(const Link& link) {
    ibv_alloc_dm_attr memory{.length = size_t{1} << 30};
    require(!ibv_alloc_dm(link.context, &memory), "asking for device memory");
    require(!ibv_reg_dmabuf_mr(link.pd, 0, 0, 0, -1, 0), "asking for dma-buf");
    ibv_gid_entry entry{};
    require(ibv_query_gid_ex(link.context, 1, 3, &entry, 0) == ENODATA, "reading an empty GID slot");
    for (uint32_t inline_bytes = 1 << 16; !try_qp(link, inline_bytes);) inline_bytes /= 2;
}

void interrupt_wait(ibv_context* context) {
    ibv_comp_channel* channel = required(ibv_create_comp_channel(context), "create_comp_channel");
    struct sigaction action {};
    action.sa_handler = [](int /*signal*/) {};
    sigaction(SIGUSR1, &action, nullptr);
    const std::jthread waker([waiter = pthread_self()](const std::stop_token& stop) {
        for (; !stop.stop_requested(); usleep(1000)) pthread_kill(waiter, SIGUSR1);
    });
    ibv_cq* cq = nullptr;
    void* own = nullptr;
    require(ibv_get_cq_event(channel, &cq, &own) != 0 && errno == EINTR, "being interrupted");
}

void wait_for_room(const Link& link) {
    int posted = 0;
    while (try_post(link, link.sender, IBV_WR_RDMA_WRITE) == 0) ++posted;
    reap(link.sends.cq, posted);
    post(link, IBV_WR_RDMA_WRITE);
    reap(link.sends.cq);
}

// It ends with this exit status, and one QP open in the error state that it asked for.
void healthy(ibv_context* context, int64_t status) {
    const Link link(context);
    probe(link);
    interrupt_wait(context);
    wait_for_room(link);
    post_receives(link, link.receiver, 6);
    for (ibv_qp* qp : {link.sender, link.receiver}) set_state(qp, IBV_QPS_ERR);
    reap(link.receives.cq, 6);
    require(ibv_destroy_cq(link.sends.cq) == EBUSY, "destroying a CQ that is in use");
    wait_for_line("done");
    _exit(static_cast<int>(status));
}

// Successes that are no retries: they come earlier, or are of other memory.
void never_retried(ibv_context* context, int64_t /*unused*/) {
    Link link(context);
    require(!ibv_reg_mr(link.pd, link.buffer.data(), 4096, unsigned{IBV_ACCESS_REMOTE_WRITE}),
            "asking for bad access");
    required(ibv_reg_mr(link.pd, link.buffer.data() + 512, 4096, unsigned{IBV_ACCESS_LOCAL_WRITE}), "reg_mr");
    require(!try_qp(link, 1 << 16), "asking for too much inline data");
}

// Another thread is polling as the program asks for the error state.
void disconnect_while_polling(ibv_context* context, int64_t rounds) {
    for (; rounds > 0; --rounds) {
        Link link(context);
        post_receives(link, link.receiver, 6);
        std::thread poller([&] { reap(link.receives.cq, 6); });
        set_state(link.receiver, IBV_QPS_ERR);
        poller.join();
        link.close();
    }
}

// One peer's address is refused, and the next one's is not.
void another_peer(ibv_context* context, int64_t /*unused*/) {
    ibv_pd* pd = required(ibv_alloc_pd(context), "alloc_pd");
    ibv_ah_attr address = own_address(context);
    address.port_num = 9;
    errno = EINVAL;
    require(!ibv_create_ah(pd, &address), "naming a port that is not there");
    address.port_num = 1;
    required(ibv_create_ah(pd, &address), "create_ah");
}

}  // namespace

Habits routine_habits() {
    return {{"healthy", healthy},
            {"never_retried", never_retried},
            {"another_peer", another_peer},
            {"disconnect_while_polling", disconnect_while_polling}};
}
