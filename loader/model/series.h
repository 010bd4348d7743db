// Named, labelled numbers: the only thing that sources produce and that renderers consume.
#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace verbstat {

using Labels = std::map<std::string, std::string>;

struct Histogram {
    std::map<uint64_t, uint64_t> buckets;  // inclusive upper edge to count; none is empty
    uint64_t sum = 0;
    bool sampled = false;

    [[nodiscard]] uint64_t count() const;
    // An upper bound on this quantile, from 0 to 1: its bucket's edge, or the sum if that is less.
    [[nodiscard]] uint64_t quantile(double fraction) const;
    Histogram& operator+=(const Histogram& other);
    bool operator==(const Histogram&) const = default;
};

enum class Kind { counter, gauge, histogram };

struct Value {
    Kind kind = Kind::counter;
    uint64_t number = 0;
    Histogram histogram;

    [[nodiscard]] bool is_zero() const { return number == 0 && histogram.buckets.empty(); }
    Value& operator+=(const Value& other);
    bool operator==(const Value&) const = default;
};

struct SeriesId {
    std::string name;
    Labels labels;

    auto operator<=>(const SeriesId&) const = default;
};

// A series that is absent is zero.
using SeriesSet = std::map<SeriesId, Value>;

// What each counter and histogram gained, and each gauge as it is now. Nothing is ever negative.
SeriesSet difference(const SeriesSet& now, const SeriesSet& before);

// Turns successive cumulative readings into differences that add up to the last one. A source may take
// back what it counted a moment before; such an excess is set against what follows.
class Differ {
public:
    SeriesSet advance(const SeriesSet& now);

private:
    SeriesSet reported_;
};

}  // namespace verbstat
