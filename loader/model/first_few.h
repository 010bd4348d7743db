// A list that may be too long for a sentence.
#pragma once

#include <string>

namespace verbstat {

// "a, b, c and 4 more".
template <class Names>
std::string first_few(const Names& names, size_t most) {
    std::string text;
    size_t shown = 0;
    for (const auto& name : names) {
        if (shown == most)
            return text.append(" and ").append(std::to_string(names.size() - most)).append(" more");
        text.append(shown++ != 0 ? ", " : "").append(name);
    }
    return text;
}

}  // namespace verbstat
