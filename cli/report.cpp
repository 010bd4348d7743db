#include "cli/report.h"

#include <algorithm>

namespace verbstat {

int run_report(const ReportRequest& request) {
    Replay replay(request.replay);
    const Metrics metrics(request.presentation.metrics, replay.metrics());
    metrics.check(replay.run());
    Presenter presenter(request.presentation, metrics);
    const auto names_a_device = [](const std::string& filter) {
        return filter.starts_with("device=") && filter.find_first_of("*?[") == std::string::npos;
    };
    replay.play([&](Report report) {
        report.of_one_device = std::ranges::count_if(request.replay.where, names_a_device) == 1;
        return presenter.show(std::move(report));
    });
    return presenter.status();
}

}  // namespace verbstat
