// What `verbstat doctor` found.
#pragma once

#include <algorithm>
#include <array>
#include <string>
#include <vector>

namespace verbstat {

struct Check {
    enum State { ok, warning, failed };
    static constexpr std::array kStateNames{"ok", "warning", "failed"};

    std::string name;
    State state = ok;
    std::string detail;
    std::string remedy;  // empty if it is ok
};

struct Feature {
    std::string name;
    bool works = false;
    std::string reason;  // what it does, or why it does not
};

struct Checkup {
    std::vector<Check> checks;
    std::vector<Feature> features;

    [[nodiscard]] bool is_clean() const {
        return std::all_of(checks.begin(), checks.end(),
                           [](const Check& check) { return check.state == Check::ok; });
    }
};

}  // namespace verbstat
