#include "loader/model/series.h"

#include <algorithm>
#include <cmath>

namespace verbstat {
namespace {

uint64_t gain(uint64_t now, uint64_t before) { return now > before ? now - before : 0; }

Value difference(Value now, const Value& before) {
    if (now.kind == Kind::gauge) return now;
    now.number = gain(now.number, before.number);
    now.histogram.sum = gain(now.histogram.sum, before.histogram.sum);
    for (const auto& [edge, count] : before.histogram.buckets) {
        const auto bucket = now.histogram.buckets.find(edge);
        if (bucket == now.histogram.buckets.end()) continue;
        bucket->second = gain(bucket->second, count);
        if (bucket->second == 0) now.histogram.buckets.erase(bucket);
    }
    return now;
}

}  // namespace

uint64_t Histogram::count() const {
    uint64_t total = 0;
    for (const auto& [edge, count] : buckets) total += count;
    return total;
}

uint64_t Histogram::quantile(double fraction) const {
    const double rank = std::ceil(fraction * static_cast<double>(count()));
    uint64_t seen = 0;
    for (const auto& [edge, count] : buckets) {
        seen += count;
        if (static_cast<double>(seen) >= rank) return std::min(edge, sum);
    }
    return 0;
}

Histogram& Histogram::operator+=(const Histogram& other) {
    for (const auto& [edge, count] : other.buckets) buckets[edge] += count;
    sum += other.sum;
    sampled = sampled || other.sampled;
    return *this;
}

Value& Value::operator+=(const Value& other) {
    kind = other.kind;
    number += other.number;
    histogram += other.histogram;
    return *this;
}

SeriesSet difference(const SeriesSet& now, const SeriesSet& before) {
    SeriesSet result;
    for (const auto& [id, value] : now) {
        const auto earlier = before.find(id);
        Value gained = earlier == before.end() ? value : difference(value, earlier->second);
        if (!gained.is_zero()) result.emplace_hint(result.end(), id, std::move(gained));
    }
    return result;
}

SeriesSet Differ::advance(const SeriesSet& now) {
    SeriesSet gained = difference(now, reported_);
    for (const auto& [id, value] : gained) {
        if (value.kind != Kind::gauge) reported_[id] += value;
    }
    return gained;
}

}  // namespace verbstat
