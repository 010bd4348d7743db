// Requests that stay outstanding, for good reasons and bad.

#include "habits/habits.h"

namespace {

// The writes are done, but the program looks only at its other CQ.
void lazy(ibv_context* context, int64_t count) {
    const Link link(context);
    wait_at_gate();
    post(link, IBV_WR_RDMA_WRITE, static_cast<int>(count));
    poll_until_told(link.receives.cq, "waiting");
    reap(link.sends.cq, static_cast<int>(count));
}

// SENDs wait for a receive, until the program is told how to go on: it then posts them, resets the QP or
// destroys it.
template <char way_out>
void blocked(ibv_context* context, int64_t count) {
    const Link link(context);
    wait_at_gate();
    post(link, IBV_WR_SEND, static_cast<int>(count));
    poll_until_told(link.sends.cq, "waiting");
    if (way_out == 'p') {
        post_receives(link, link.receiver, static_cast<int>(count));
        reap(link.sends.cq, static_cast<int>(count));
    }
    if (way_out == 'r') set_state(link.sender, IBV_QPS_RESET);
    if (way_out == 'd') require(ibv_destroy_qp(link.sender) == 0, "destroy_qp");
    wait_for_line("done");
}

// A connection ends in order with receives posted, and its QP is reset or replaced by one that gets its
// number. The next connection hangs.
void second_connection(ibv_context* context, int64_t replaces) {
    Link link(context);
    post_receives(link, link.sender, 6);
    post(link, IBV_WR_RDMA_WRITE, 4);
    reap(link.sends.cq, 4);
    post(link, IBV_WR_SEND, 2);
    set_state(link.sender, IBV_QPS_ERR);
    reap(link.sends.cq, 8);
    const uint32_t number = link.sender->qp_num;
    if (replaces == 0) set_state(link.sender, IBV_QPS_RESET);
    for (bool is_first = replaces != 0; is_first || link.sender->qp_num != number; is_first = false) {
        ibv_qp_init_attr attributes{.send_cq = link.sends.cq,
                                    .recv_cq = link.sends.cq,
                                    .cap = {8, 8, 1, 1, 0},
                                    .qp_type = IBV_QPT_RC};
        require(ibv_destroy_qp(link.sender) == 0, "destroy_qp");
        link.sender = required(ibv_create_qp(link.pd, &attributes), "create_qp");
    }
    bring_up(link.sender, link.receiver->qp_num, own_address(context), link.options);
    post_receives(link, link.sender, 5);
    post(link, IBV_WR_SEND, 3);
    poll_until_told(link.sends.cq, "waiting");
}

// After `confirmed` rounds of five unsignalled writes and a signalled one come three unsignalled SENDs, with
// no receive.
void unsignaled(ibv_context* context, int64_t confirmed) {
    const Link link(context);
    for (; confirmed > 0; --confirmed) {
        post(link, IBV_WR_RDMA_WRITE, 5, false);
        post(link, IBV_WR_RDMA_WRITE);
        reap(link.sends.cq);
    }
    post(link, IBV_WR_SEND, 3, false);
    fact("qp", link.sender->qp_num);
    poll_until_told(link.sends.cq, "waiting");
}

// Of 50 shared receives, this many are used.
void shared_receives(ibv_context* context, int64_t used) {
    const Link link(context, {.shared_receives = true});
    post_receives(link, link.receiver, 50);
    post(link, IBV_WR_SEND, static_cast<int>(used));
    reap(link.sends.cq, static_cast<int>(used));
    reap(link.receives.cq, static_cast<int>(used));
    wait_for_line("waiting");
}

// On RoCE, UCX puts a UDP port where the peer's LID would be.
void stray_lid(ibv_context* context, int64_t lid) {
    const Link link(context, {.connected = false});
    ibv_ah_attr address = own_address(context);
    address.dlid = lid;
    bring_up(link.sender, link.receiver->qp_num, address, link.options);
    fact("qp", link.sender->qp_num);
    wait_for_line("waiting");
}

}  // namespace

Habits waiting_habits() {
    return {{"lazy", lazy},
            {"blocked_until_receives", blocked<'p'>},
            {"blocked_until_reset", blocked<'r'>},
            {"blocked_until_destroy", blocked<'d'>},
            {"second_connection", second_connection},
            {"unsignaled", unsignaled},
            {"shared_receives", shared_receives},
            {"stray_lid", stray_lid}};
}
