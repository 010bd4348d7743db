// Programs whose calls and completions take times that are known by construction.

#include <sched.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include <atomic>
#include <csignal>
#include <thread>

#include "habits/habits.h"

namespace {

using std::chrono::milliseconds;

// One thread keeps 16 requests outstanding, all with one wr_id. Others, in turn, poll for each once it is 1
// ms old.
void pipeline(ibv_context* context, int64_t pollers) {
    constexpr int kCount = 3000;
    const Link link(context);
    std::vector<Clock::time_point> before(kCount), after(kCount);
    std::atomic<int> posted = 0, polled = 0;
    Clock::duration longest{};
    std::vector<std::thread> threads;
    threads.reserve(pollers);
    for (int turn = 0; turn < pollers; ++turn) {
        threads.emplace_back([&, turn] {
            for (int next = turn; next < kCount; next += static_cast<int>(pollers)) {
                for (int seen = 0; (seen = polled) != next;) polled.wait(seen);
                for (int seen = 0; (seen = posted) <= next;) posted.wait(seen);
                std::this_thread::sleep_until(after[next] + milliseconds(1));
                reap(link.sends.cq);
                longest = std::max(longest, Clock::now() - before[next]);
                ++polled;
                polled.notify_all();
            }
        });
    }
    for (int next = 0; next < kCount; ++next) {
        for (int seen = 0; next - (seen = polled) >= 16;) polled.wait(seen);
        before[next] = Clock::now();
        post(link, IBV_WR_RDMA_WRITE);
        after[next] = Clock::now();
        ++posted;
        posted.notify_all();
    }
    for (std::thread& thread : threads) thread.join();
    fact("longest_ns", nanoseconds(longest));
}

// SENDs that find no receive, and so never complete. The QP is then reset, and its writes do.
void reset(ibv_context* context, int64_t /*unused*/) {
    const Link link(context, {.depth = 1024});
    post(link, IBV_WR_SEND, 600);
    const ibv_ah_attr address = own_address(context);
    for (ibv_qp* qp : {link.sender, link.receiver}) set_state(qp, IBV_QPS_RESET);
    bring_up(link.sender, link.receiver->qp_num, address, link.options);
    bring_up(link.receiver, link.sender->qp_num, address, link.options);
    for (int i = 0; i < 1000; ++i) {
        post(link, IBV_WR_RDMA_WRITE);
        reap(link.sends.cq);
    }
}

// The first post and poll on each of many queues.
void cold(ibv_context* context, int64_t count) {
    for (; count > 0; --count) {
        Link link(context);
        post(link, IBV_WR_RDMA_WRITE);
        poll_one(link.receives.cq);
        link.close();
    }
}

void* guarded_page;
bool gives_way;

int64_t preemptions() {
    rusage usage{};
    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_nivcsw;
}

void take_long(int /*signal*/) {
    const Clock::time_point end = Clock::now() + std::chrono::microseconds(20);
    for (const int64_t before = preemptions(); gives_way && preemptions() == before;) sched_yield();
    while (Clock::now() < end) continue;
    mprotect(guarded_page, 1, PROT_READ | PROT_WRITE);
}

// Every post is slow, since its request faults. If `preempted`, another thread gets the CPU meanwhile.
void slow_posts(ibv_context* context, int64_t preempted) {
    const Link link(context);
    cpu_set_t one{};
    CPU_SET(sched_getcpu(), &one);
    require(sched_setaffinity(0, sizeof one, &one) == 0, "keeping to one CPU");
    gives_way = preempted != 0;
    const std::jthread rival([](const std::stop_token& stop) {
        while (gives_way && !stop.stop_requested()) sched_yield();
    });
    guarded_page = mmap(nullptr, 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    std::signal(SIGSEGV, take_long);
    ibv_sge piece = link.piece(64);
    auto* request = new (guarded_page) ibv_send_wr(link.request(IBV_WR_RDMA_WRITE, &piece, 1));
    for (int i = 1; i <= (gives_way ? 520 : 4160); ++i) {
        ibv_send_wr* bad = nullptr;
        request->send_flags = i % 20 == 0 ? IBV_SEND_SIGNALED : 0;
        mprotect(guarded_page, 1, PROT_NONE);
        require(ibv_post_send(link.sender, request, &bad) == 0, "post_send");
        if (i % 20 == 0) reap(link.sends.cq);
    }
}

int64_t wall_clock() {
    return std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
}

// A short spell of traffic in a longer life, which ends with 10 SENDs that never complete.
void burst(ibv_context* context, int64_t count) {
    const Link link(context);
    post_receives(link, link.sender, 4);
    std::this_thread::sleep_for(milliseconds(250));
    fact("before_first", wall_clock());
    for (int64_t i = 0; i < count; ++i) {
        post(link, IBV_WR_RDMA_WRITE);
        if (i == 0) fact("after_first", wall_clock());
        reap(link.sends.cq);
        if (i == count - 400) fact("near_last", wall_clock());
    }
    post(link, IBV_WR_SEND, 10);
    for (int i = 0; i < 1000; ++i) poll_one(link.sends.cq);
    fact("after_last", wall_clock());
    std::this_thread::sleep_for(milliseconds(250));
}

}  // namespace

Habits timing_habits() {
    return {{"pipeline", pipeline},
            {"reset", reset},
            {"cold", cold},
            {"slow_posts", slow_posts},
            {"burst", burst}};
}
