// Wording that the kernel's functions and a file's have in common.
#pragma once

#include <set>
#include <string>

namespace verbstat {

// "a, b and c", or the first few and the number of the others.
std::string some_of(const std::set<std::string>& names);

// Throws a UsageError if the name is that of a verb that exists only in a header.
void refuse_inline_verb(const std::string& name);

}  // namespace verbstat
