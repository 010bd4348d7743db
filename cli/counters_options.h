// The options of `verbstat counters`.
#pragma once

#include "cli/counters.h"
#include "cli/report_options.h"

namespace verbstat {

inline CLI::App& add_counters(CLI::App& parent, CountersRequest& request) {
    CLI::App& app = *parent.add_subcommand("counters", "");
    add_presentation_options(app, request.presentation);
    return *app.allow_extras();
}

}  // namespace verbstat
