// `write_loop [COUNT]`: rounds of 64-byte RDMA writes on the first device, each polled for at once.
//
// Without a COUNT it prints "ready PID", then does a round for each number on stdin and prints "round N".
// A getppid call on either side of a round marks the data path in a trace of system calls.

#include <iostream>
#include <string>

#include "common/booked.h"
#include "common/link.h"
#include "common/require.h"

namespace {

void write_round(const Link& link, int count) {
    ibv_sge piece = link.piece(64);
    ibv_send_wr request = link.request(IBV_WR_RDMA_WRITE, &piece, 1);
    getppid();
    while (count-- > 0) {
        require(booked::post_send(link.sender, &request) == 0, "post_send");
        link.sends.await(1);
    }
    getppid();
    books::flush();
}

}  // namespace

int main(int argc, char** argv) {
    Link link(open_devices(1)[0]);
    if (argc > 1) {
        write_round(link, std::stoi(argv[1]));
    } else {
        books::flush();
        std::cout << "ready " << getpid() << std::endl;
        for (int count = 0, round = 1; std::cin >> count; ++round) {
            write_round(link, count);
            std::cout << "round " << round << std::endl;
        }
    }
    link.close();
    close_device(link.context);
    books::flush();
    std::cout << "finished" << std::endl;
}
