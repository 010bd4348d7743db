// `hang`: sends to two workers in turn, and waits for ever once the second has run out of receives.

#include "loopback.h"

enum { WORKERS = 2, ROUNDS = 10 };

int main(void) {
    const int receives[WORKERS] = {ROUNDS, ROUNDS - 1};
    const struct port port = open_port();
    struct pair workers[WORKERS];
    for (int worker = 0; worker < WORKERS; ++worker) {
        workers[worker] = connect_pair(&port);
        struct ibv_recv_wr receive = {0}, *refused;
        for (int posted = 0; posted < receives[worker]; ++posted)
            CHECK(ibv_post_recv(workers[worker].receiver, &receive, &refused) == 0);
        fprintf(stderr, "worker %d has QP %u\n", worker, workers[worker].receiver->qp_num);
    }

    for (int round = 0; round < ROUNDS; ++round) {
        for (int worker = 0; worker < WORKERS; ++worker) {
            post(workers[worker].sender, (struct ibv_send_wr){.opcode = IBV_WR_SEND});
            // The send's, and the receive's.
            await_completion(&port);
            await_completion(&port);
        }
    }
}
