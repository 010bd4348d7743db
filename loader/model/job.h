// The parallel job that a process is one rank of.
#pragma once

#include <string>

namespace verbstat {

struct Job {
    std::string id;  // the same for all ranks of one launch; empty if the launcher gives none
    int size = 0;    // the number of ranks; 0 if the launcher does not give it

    auto operator<=>(const Job&) const = default;
};

}  // namespace verbstat
