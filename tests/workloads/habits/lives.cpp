// QPs, processes and threads that come and go.

#include <sys/syscall.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <fstream>
#include <thread>

#include "habits/habits.h"

namespace {

// The process's private memory and the library's segment, without the model's shared file.
int64_t resident_bytes() {
    std::ifstream maps("/proc/self/smaps");
    int64_t kilobytes = 0;
    bool is_segment = false;
    for (std::string line; std::getline(maps, line);) {
        if (line.find('-') < line.find(' ')) is_segment = line.find("memfd:verbstat") != std::string::npos;
        if (line.starts_with(is_segment ? "Rss:" : "Anonymous:"))
            kilobytes += std::stoll(line.substr(line.find(':') + 1));
    }
    return kilobytes * 1024;
}

// A hundred at a time, each QP makes one write, has one receive flushed, and is destroyed. The link's own QPs
// outlive them all, and one more is made at the end, with requests that stay outstanding.
void churn(ibv_context* context, int64_t count) {
    const Link link(context);
    const ibv_ah_attr address = own_address(context);
    const auto connected_qp = [&] {
        ibv_qp_init_attr attributes{.send_cq = link.sends.cq,
                                    .recv_cq = link.sends.cq,
                                    .cap = {8, 8, 1, 1, 0},
                                    .qp_type = IBV_QPT_RC};
        ibv_qp* qp = required(ibv_create_qp(link.pd, &attributes), "create_qp");
        bring_up(qp, qp->qp_num, address, {});
        return qp;
    };
    post(link, IBV_WR_RDMA_WRITE, 7);
    reap(link.sends.cq, 7);
    std::array<ibv_qp*, 100> qps{};
    for (int64_t made = 0; made < count; made += qps.size()) {
        if (made == count / 4) fact("early_bytes", resident_bytes());
        for (ibv_qp*& qp : qps) {
            qp = connected_qp();
            post_receives(link, qp, 1);
            require(try_post(link, qp, IBV_WR_RDMA_WRITE) == 0, "post_send");
        }
        reap(link.sends.cq, qps.size());
        for (ibv_qp* qp : qps) set_state(qp, IBV_QPS_ERR);
        reap(link.sends.cq, qps.size());
        for (ibv_qp* qp : qps) require(ibv_destroy_qp(qp) == 0, "destroy_qp");
    }
    fact("late_bytes", resident_bytes());
    ibv_qp* last = connected_qp();
    for (int i = 0; i < 3; ++i) require(try_post(link, last, IBV_WR_RDMA_WRITE) == 0, "post_send");
    reap(link.sends.cq, 3);
    post_receives(link, last, 5);
    fact("first_qp", link.sender->qp_num);
    fact("last_qp", last->qp_num);
    wait_for_line("done");
    require(ibv_destroy_qp(last) == 0, "destroy_qp");
}

// Neither way of making the child runs the fork handlers. It goes on with a QP that its parent has used.
template <bool bare>
void cloned(ibv_context* context, int64_t count) {
    const Link link(context);
    const auto write = [&](int64_t times) {
        for (; times > 0; --times) {
            post(link, IBV_WR_RDMA_WRITE);
            reap(link.sends.cq);
        }
    };
    write(3);
    const auto child = bare ? static_cast<pid_t>(syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0)) : _Fork();
    if (child == 0) {
        write(count);
        _exit(ibv_alloc_pd(context) ? 0 : 1);
    }
    int status = 1;
    require(waitpid(child, &status, 0) == child && status == 0, "running the child");
    fact("parent", getpid());
    fact("child", child);
}

void child_destroys(ibv_context* context, int64_t /*unused*/) {
    ibv_pd* pd = required(ibv_alloc_pd(context), "alloc_pd");
    if (fork() == 0) _exit(ibv_dealloc_pd(pd));
    int status = 1;
    require(wait(&status) > 0 && status == 0, "running the child");
}

// Each step of each batch is on a thread of its own, which then ends.
void batch_across_threads(ibv_context* context, int64_t count) {
    const Link link(context, {.extended_qp = true});
    ibv_qp_ex* qp = ibv_qp_to_qp_ex(link.sender);
    const ibv_sge piece = link.piece(100);
    for (; count > 0; --count) {
        std::thread([&] {
            ibv_wr_start(qp);
            qp->wr_flags = IBV_SEND_SIGNALED;
            ibv_wr_rdma_write(qp, link.mr->rkey, piece.addr);
        }).join();
        std::thread([&] {
            ibv_wr_set_sge(qp, piece.lkey, piece.addr, piece.length);
            ibv_wr_rdma_read(qp, link.mr->rkey, piece.addr);
            ibv_wr_set_sge(qp, piece.lkey, piece.addr, 30);
        }).join();
        require(ibv_wr_complete(qp) == 0, "wr_complete");
        reap(link.sends.cq, 2);
    }
}

}  // namespace

Habits life_habits() {
    return {{"churn", churn},
            {"clone", cloned<true>},
            {"_Fork", cloned<false>},
            {"child_destroys", child_destroys},
            {"batch_across_threads", batch_across_threads}};
}
