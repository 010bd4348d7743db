// From the names that a user gives to the functions that they mean.
#pragma once

#include "loader/functions/function.h"
#include "loader/host/process.h"

namespace verbstat {

struct FoundFunctions {
    std::vector<Function> functions;  // each once
    std::vector<std::string> notes;
    // Kernel functions that a glob alone chose, by their index. The kernel may yet refuse to probe them.
    std::set<size_t> optional;
};

// A bare file name is looked for in the targets first. Throws a UsageError, also for more than `most`.
FoundFunctions find_functions(const std::vector<std::string>& names,
                              const std::vector<const Process*>& targets, size_t most);

// How it would be probed, in a few words.
std::string describe_probes(const Function& function);

}  // namespace verbstat
