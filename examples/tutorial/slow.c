// `slow [--fixed]`: 500 RDMA writes out of a pool, which it registers anew for each unless it is fixed.

#include "loopback.h"

enum { MESSAGES = 500, SIZE = 1024, POOL = 4 << 20 };

static char pool[POOL], inbox[SIZE];

int main(int argc, char** argv) {
    const int fixed = argc > 1 && strcmp(argv[1], "--fixed") == 0;
    const struct port port = open_port();
    const struct pair pair = connect_pair(&port);
    struct ibv_mr *source = NULL, *target;
    CHECK(target = ibv_reg_mr(port.pd, inbox, SIZE, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE));

    for (int message = 1; message <= MESSAGES; ++message) {
        if (!source) CHECK(source = ibv_reg_mr(port.pd, pool, POOL, IBV_ACCESS_LOCAL_WRITE));
        struct ibv_sge piece = {(uintptr_t)&pool[message * SIZE], SIZE, source->lkey};
        post(pair.sender, (struct ibv_send_wr){.opcode = IBV_WR_RDMA_WRITE,
                                               .sg_list = &piece,
                                               .num_sge = 1,
                                               .wr.rdma = {(uintptr_t)inbox, target->rkey}});
        await_completion(&port);
        if (fixed && message < MESSAGES) continue;
        CHECK(ibv_dereg_mr(source) == 0);
        source = NULL;
    }

    CHECK(ibv_dereg_mr(target) == 0 && ibv_destroy_qp(pair.sender) == 0 &&
          ibv_destroy_qp(pair.receiver) == 0);
    close_port(&port);
}
