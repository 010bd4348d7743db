// A named formula, as it is defined and as recordings keep it.
#pragma once

#include <string>
#include <vector>

namespace verbstat {

struct MetricDefinition {
    std::string name;
    std::string formula;
    std::string unit;
    double scale = 1;       // applied to the value that is shown, not to what other formulas see
    std::string threshold;  // a formula that is true when the value deserves attention
    std::string description;
    std::vector<std::string> groups;
    bool shown = true;      // else it is there for others to use
    bool tolerant = false;  // an unknown name makes it null, and is no error

    bool operator==(const MetricDefinition&) const = default;
};

}  // namespace verbstat
