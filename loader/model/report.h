// What a run has to say for a span of time.
#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "loader/model/series.h"

namespace verbstat {

struct SourceState {
    enum State { on, off, unavailable };
    std::string name;
    State state = off;
    std::string reason;
};

// A series whose absence, where these labels match, does not mean zero.
struct Unobserved {
    std::string series;
    Labels labels;
    std::string reason;

    auto operator<=>(const Unobserved&) const = default;
};

struct Health {
    std::map<std::string, uint64_t> lost;  // cause to lower bound, since the run began
    std::vector<Unobserved> unobserved;
    std::vector<SourceState> sources;
    std::vector<std::string> notes;

    [[nodiscard]] bool complete() const { return lost.empty(); }
    void lose(const std::string& cause, uint64_t count) {
        if (count != 0) lost[cause] += count;
    }
};

// Everything counted since the sources started.
struct Snapshot {
    SeriesSet series;
    Health health;
};

struct Report : Snapshot {
    enum Type { interval, total };
    using Time = std::chrono::system_clock::time_point;

    Type type = total;
    std::string host;
    std::optional<int> rank;
    std::vector<std::string> command;
    Time start;  // of the span
    std::chrono::nanoseconds elapsed{};
};

}  // namespace verbstat
