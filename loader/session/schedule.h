// When the reports of -I and --duration are due.
#pragma once

#include <algorithm>
#include <chrono>
#include <optional>

namespace verbstat {

class Schedule {
public:
    using Clock = std::chrono::steady_clock;
    using Span = std::optional<std::chrono::nanoseconds>;

    Schedule(Clock::time_point start, Span interval, Span duration)
        : interval_(interval.value_or(std::chrono::nanoseconds{})),
          next_(interval ? start + *interval : Clock::time_point::max()),
          end_(duration ? start + *duration : Clock::time_point::max()) {}

    [[nodiscard]] Clock::time_point due() const { return std::min(next_, end_); }
    // Whether what is due is the end, and not an interval before it.
    [[nodiscard]] bool is_last() const { return next_ >= end_; }

    // After a stall, it keeps to the original beat rather than catch up.
    void advance() {
        while (next_ <= Clock::now()) next_ += interval_;
    }

private:
    std::chrono::nanoseconds interval_;
    Clock::time_point next_, end_;
};

}  // namespace verbstat
