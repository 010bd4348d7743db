// Limits on what a segment that any user may have sent can do to the totals of the others.
#pragma once

#include <chrono>
#include <set>

#include "loader/sources/cells/sheet.h"

namespace verbstat {

// What one user's segments have taken up.
struct Allowance {
    static constexpr size_t kMostSegments = 4096;
    static constexpr size_t kMostBytes = 256 << 20;
    static constexpr size_t kMostSeries = 4096;

    size_t segments = 0;
    size_t bytes = 0;
    std::set<std::pair<std::string, uint64_t>> series;  // a device, and what is counted on it
    std::map<std::string, size_t> series_by_device;
};

// Lets a segment's counts only rise, and no faster than a machine could make them. Once they do not, it keeps
// the last that made sense and declares the segment unreadable.
class Vetting {
public:
    using Clock = std::chrono::steady_clock;

    // An `older` segment may start from any count, since that is subtracted.
    Vetting(Allowance& allowance, bool older, Clock::time_point now);
    Vetting(const Vetting&) = delete;
    Vetting& operator=(const Vetting&) = delete;
    ~Vetting();

    // Whether a segment that has grown to this size may be read.
    bool admits(size_t bytes);
    void take(Reading fresh, Clock::time_point now);
    [[nodiscard]] const Reading& reading() const { return kept_; }

private:
    bool is_plausible(const Sheets& fresh, Clock::time_point now);
    void refuse();

    Allowance& allowance_;
    Clock::time_point start_;
    bool has_baseline_;
    bool refused_ = false;
    size_t bytes_ = 0;
    long double counted_ = 0, summed_ = 0;
    Reading kept_;
};

}  // namespace verbstat
