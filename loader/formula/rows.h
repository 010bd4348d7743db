// The rows that formulas are evaluated in.
#pragma once

#include <deque>
#include <unordered_map>
#include <vector>

#include "loader/model/report.h"

namespace verbstat::formula {

using Mask = uint64_t;  // a bit for each label that rows may be split by
using Row = size_t;

class Rows {
public:
    explicit Rows(const std::vector<std::string>& names);

    [[nodiscard]] const std::vector<std::string>& names() const { return names_; }
    [[nodiscard]] Mask bit(const std::string& name) const;
    [[nodiscard]] Mask mask_of(const Labels& labels) const;

    // The row that a series with these labels is summed into.
    Row row_of(const Labels& labels, Mask mask);
    [[nodiscard]] const Labels& labels(Row row) const { return labels_[row]; }

private:
    std::vector<std::string> names_;
    std::unordered_map<std::string, Row> by_key_;
    std::deque<Labels> labels_;
};

}  // namespace verbstat::formula
