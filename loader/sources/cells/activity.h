// What the cells of one process on one device say of its queues' progress.
#pragma once

#include "bpf/cells.h"
#include "loader/sources/cells/by_number.h"

namespace verbstat {

// Of one QP.
struct Traffic {
    uint64_t sends = 0, signaled = 0, send_completions = 0;
    uint64_t receives = 0, receive_completions = 0;
    uint64_t errors = 0, flushes = 0;

    [[nodiscard]] uint64_t completions() const {
        return send_completions + receive_completions + errors + flushes;
    }

    Traffic& operator+=(const Traffic& other) {
        sends += other.sends;
        signaled += other.signaled;
        send_completions += other.send_completions;
        receives += other.receives;
        receive_completions += other.receive_completions;
        errors += other.errors;
        flushes += other.flushes;
        return *this;
    }
};

struct Activity {
    static constexpr uint32_t kNoPlace = UINT32_MAX;

    uint64_t polls = 0;
    uint64_t traffic = 0;            // requests and completions
    bool anonymous = false;          // some completions did not say whose they were
    std::optional<vs_blind> direct;  // the program took its queues' memory, to drive them itself
    ByNumber<Traffic> qps;

    // Where in `qps` a cell counts. That never changes, so it may be kept.
    uint32_t place_of(uint64_t key);
    // For what a cell has gained.
    void add(uint64_t key, uint32_t place, uint64_t count);
};

}  // namespace verbstat
