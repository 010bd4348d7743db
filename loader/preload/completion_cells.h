// The cells of the completions that one thread has lately found in one CQ, by QP and opcode.
#pragma once

#include <algorithm>

#include "bpf/cells.h"
#include "loader/preload/system.h"

namespace verbstat::preload {

// A cache with one place for each kind of completion. Devices number their QPs in order, so that a few places
// for each number seldom clash. `qp` is never 0, which is what an empty place has.
class CompletionCells {
public:
    static constexpr uint32_t kMostPlaces = 1 << 16;

    [[gnu::always_inline]] bool find(uint32_t qp, uint32_t opcode, vs_cell*& cell) const {
        const Place& place = places_[rank(qp, opcode) & mask_];
        cell = place.cell;
        return __builtin_expect(place.qp == qp, 1) && __builtin_expect(place.opcode == opcode, 1);
    }

    void keep(uint32_t qp, uint32_t opcode, vs_cell* cell) {
        if (mask_ == 0) {
            clashes_ = 1;
            return;
        }
        Place& place = places_[rank(qp, opcode) & mask_];
        if (place.cell != nullptr && (rank(place.qp, place.opcode) ^ rank(qp, opcode)) % kMostPlaces != 0)
            ++clashes_;
        place = {qp, opcode, cell};
    }

    // True once there have been as many misses that more places would have avoided as there are places.
    [[nodiscard]] bool is_crowded() const { return clashes_ > mask_; }

    // These two need the lock, and forget what was kept.
    void grow() {
        clashes_ = 0;
        const uint32_t size = 4 * (mask_ + 1);
        Place* more = size <= kMostPlaces ? allocate<Place>(size) : nullptr;
        if (more == nullptr) return;
        clear();
        places_ = more;
        mask_ = size - 1;
    }

    void clear() {
        if (mask_ != 0) release(places_, mask_ + 1);
        *this = {};
    }

private:
    struct Place {
        uint32_t qp;
        uint32_t opcode;
        vs_cell* cell;
    };
    static inline Place nothing{};

    // A send, a write and a read, which are 0 to 2, take a QP's first places, and a receive, 128, a fourth.
    [[gnu::always_inline]] static uint32_t rank(uint32_t qp, uint32_t opcode) {
        return 4 * qp + opcode * 131 / 128;
    }

    Place* places_ = &nothing;
    uint32_t mask_ = 0;
    uint32_t clashes_ = 0;
};

}  // namespace verbstat::preload
