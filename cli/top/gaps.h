// Which rows' figures were not observed.
#pragma once

#include <unordered_map>

#include "cli/top/row.h"
#include "loader/model/report.h"

namespace verbstat::top {

class Gaps {
public:
    Gaps(const Health& health, const Run& run);

    // For a device, this leaves out the gaps of single processes, which it has only if they use it.
    [[nodiscard]] Figures of(const Place& place) const;

private:
    struct Gap {
        Place scope;
        std::optional<bool> kernel;  // if it is of all consumers, or of all processes
        Figures figures;
    };
    std::unordered_map<std::string, std::vector<Gap>> by_owner_;
};

}  // namespace verbstat::top
