#include "loader/formula/rows.h"

#include <algorithm>
#include <limits>

namespace verbstat::formula {

Rows::Rows(const std::vector<std::string>& names) {
    for (const std::string& name : names) {
        if (bit(name) == 0 && names_.size() < std::numeric_limits<Mask>::digits) names_.push_back(name);
    }
}

Mask Rows::bit(const std::string& name) const {
    const auto found = std::ranges::find(names_, name);
    return found != names_.end() ? Mask{1} << (found - names_.begin()) : 0;
}

Mask Rows::mask_of(const Labels& labels) const {
    Mask mask = 0;
    for (const auto& [name, value] : labels) mask |= bit(name);
    return mask;
}

Row Rows::row_of(const Labels& labels, Mask mask) {
    std::string key;
    for (const auto& [name, value] : labels) {
        if ((bit(name) & mask) != 0)
            key.append(name).append("=" + std::to_string(value.size()) + ":").append(value);
    }
    const auto [entry, is_new] = by_key_.try_emplace(std::move(key), labels_.size());
    if (is_new) {
        labels_.push_back(labels);
        std::erase_if(labels_.back(), [&](const auto& label) { return (bit(label.first) & mask) == 0; });
    }
    return entry->second;
}

}  // namespace verbstat::formula
