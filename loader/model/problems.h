// Which findings are problems, and the series that counts them.
#pragma once

#include "loader/model/report.h"

namespace verbstat {

// Makes the series `problems` agree with `errors`.
inline void count_problems(Snapshot& snapshot) {
    std::erase_if(snapshot.series, [](const auto& series) { return series.first.name == "problems"; });
    for (const Finding& finding : snapshot.errors)
        snapshot.series[{"problems", {{"what", finding.what}}}] += {Kind::gauge, 1};
}

// For each report, just before it is shown or recorded.
inline void settle_problems(Snapshot& snapshot, bool exited_with_error) {
    if (!exited_with_error)
        std::erase_if(snapshot.errors, [](const Finding& finding) { return finding.only_if_exit_fails; });
    for (Finding& finding : snapshot.errors) finding.only_if_exit_fails = false;
    count_problems(snapshot);
}

}  // namespace verbstat
