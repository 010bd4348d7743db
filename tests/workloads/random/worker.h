// One thread's share of the random workload: its links, and a hoard of objects that it makes and drops.
#pragma once

#include <functional>
#include <vector>

#include "common/link.h"
#include "random/dice.h"

enum class Apis {
    both,
    classic,
    // Every CQ is an extended one that cannot tell a completion's length.
    no_lengths,
};

class Worker {
public:
    Worker(const std::vector<ibv_context*>& contexts, uint32_t seed, Apis apis);

    // Makes one object of every kind on every link.
    void stock_up();
    void run(uint32_t steps);
    // Calls that are safe in a forked child, on objects that it inherited.
    void look_around();
    // May be called by another thread than the one that did the work.
    void close();

private:
    struct Site {
        Link link;
        // Each entry destroys one object of the link's PD.
        std::vector<std::function<int()>> hoard;
    };

    Link random_link(ibv_context* context);
    void make_object(Site& site, uint32_t kind);
    void drop_object(Site& site);
    void fail_control_verb(const Link& link);
    void query(const Link& link);
    void close(Site& site);

    Dice dice_;
    Apis apis_;
    std::vector<Site> sites_;
};
