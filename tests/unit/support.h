#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <rapidcheck.h>

#include "loader/model/series.h"

#define PROPERTY(suite, name, parameters)                                 \
    void suite##_##name parameters;                                       \
    TEST(suite, name) { EXPECT_TRUE(rc::check(#name, &suite##_##name)); } \
    void suite##_##name parameters

namespace verbstat {

inline Value counter(uint64_t number) { return {Kind::counter, number}; }
inline Value gauge(uint64_t number) { return {Kind::gauge, number}; }
inline Value event(const EventCount& count) { return {.event = count}; }

// The sum of a name's series that have these labels.
inline uint64_t total(const SeriesSet& series, const std::string& name, const Labels& labels = {}) {
    uint64_t sum = 0;
    for (const auto& [id, value] : series) {
        if (id.name == name &&
            std::includes(id.labels.begin(), id.labels.end(), labels.begin(), labels.end()))
            sum += value.number + value.histogram.count();
    }
    return sum;
}

}  // namespace verbstat
