// `verbstat report`
#pragma once

#include "cli/presenter.h"
#include "loader/record/replay.h"

namespace verbstat {

struct ReportRequest {
    ReplayOptions replay;
    Presentation presentation;
};

int run_report(const ReportRequest& request);

}  // namespace verbstat
