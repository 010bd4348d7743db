// Random choices that depend on the seed alone, whatever the standard library's distributions do.
#pragma once

#include <cstdint>
#include <iterator>
#include <random>

class Dice {
public:
    explicit Dice(uint32_t seed) : engine_(seed) {}

    uint32_t seed() { return engine_(); }
    // Both ends included.
    uint32_t between(uint32_t low, uint32_t high) { return low + engine_() % (high - low + 1); }
    bool one_in(uint32_t odds) { return between(1, odds) == 1; }

    template <typename Range>
    auto& pick(Range& range) {
        return range[between(0, std::size(range) - 1)];
    }

    // Spread over every magnitude, and often on a histogram's edge or just beside one.
    uint32_t size(uint32_t limit) {
        const uint32_t power = 1U << between(1, 14);
        const uint32_t value = one_in(3) ? power + between(0, 2) - 1 : between(1, power);
        return value > limit ? between(1, limit) : value;
    }

private:
    std::mt19937 engine_;
};
