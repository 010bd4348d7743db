// What the user may have meant by a name that does not exist.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace verbstat {

// Insertions, deletions, replacements and swaps of neighbours, without regard to case.
size_t edit_distance(std::string_view one, std::string_view other);

// "did you mean a, b or c?", the nearest first; or `otherwise`.
std::string suggestion(std::string_view wanted, const std::vector<std::string>& known,
                       const std::string& otherwise);

bool is_glob(std::string_view pattern);
bool matches_glob(const std::string& pattern, const std::string& name);

}  // namespace verbstat
