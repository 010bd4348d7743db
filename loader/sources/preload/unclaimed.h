// Announcements that are kept until it is known whether their processes are targets.
#pragma once

#include <chrono>
#include <deque>
#include <optional>
#include <set>

#include "loader/sources/preload/listener.h"

namespace verbstat {

class Unclaimed {
public:
    using Clock = std::chrono::steady_clock;
    static constexpr size_t kMaxSegments = 4096;
    static constexpr size_t kMaxAnnouncements = 65536;
    static constexpr std::chrono::seconds kTimeToClaim{5};

    // Past the first limit it is kept without its segment, so that a claim still shows the loss.
    void add(Announcement announcement);
    std::vector<Announcement> take(uint32_t pid);
    [[nodiscard]] std::set<uint32_t> pids() const;
    // Call it between rounds of claims. Time starts at the first call, so a stopped verbstat loses nothing.
    void expire(Clock::time_point now);

private:
    struct Entry {
        Announcement announcement;
        std::optional<Clock::time_point> expiry;
    };

    std::deque<Entry> entries_;
};

}  // namespace verbstat
