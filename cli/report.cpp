#include "cli/report.h"

namespace verbstat {

int run_report(const ReportRequest& request) {
    Replay replay(request.replay);
    const Metrics metrics(request.presentation.metrics, replay.metrics());
    metrics.check(replay.run());
    Presenter presenter(request.presentation, metrics);
    replay.play([&](Report report) { return presenter.show(std::move(report)); });
    return presenter.status();
}

}  // namespace verbstat
