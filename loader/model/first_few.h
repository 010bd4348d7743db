// A list that may be too long for a sentence.
#pragma once

#include <string>

namespace verbstat {

// "a, b, c and 4 more". If they all fit, `before_last` may be a word.
template <class Names>
std::string first_few(const Names& names, size_t most, const char* before_last = ", ") {
    std::string text;
    size_t shown = 0;
    for (const auto& name : names) {
        if (shown == most)
            return text.append(" and ").append(std::to_string(names.size() - most)).append(" more");
        if (shown++ != 0) text.append(shown == names.size() ? before_last : ", ");
        text.append(name);
    }
    return text;
}

}  // namespace verbstat
