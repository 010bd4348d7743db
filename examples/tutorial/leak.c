// `leak [--stay]`: a server that makes an address handle for each of 300 replies, and forgets every third.
// The replies themselves are left out.

#include "loopback.h"

enum { REQUESTS = 300 };

static void send_answer(struct port* port) {
    struct ibv_ah* client;
    CHECK(client = ibv_create_ah(port->pd, &port->address));
    CHECK(ibv_destroy_ah(client) == 0);
}

static void send_refusal(struct port* port) { CHECK(ibv_create_ah(port->pd, &port->address)); }

int main(int argc, char** argv) {
    struct port port = open_port();
    for (int request = 1; request <= REQUESTS; ++request) {
        if (request % 3 == 0) {
            send_refusal(&port);
        } else {
            send_answer(&port);
        }
    }
    fprintf(stderr, "served %d requests\n", REQUESTS);
    if (argc > 1 && strcmp(argv[1], "--stay") == 0) pause();
    close_port(&port);
}
