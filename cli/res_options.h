// The options of `verbstat res`.
#pragma once

#include "cli/report_options.h"
#include "cli/res.h"

namespace verbstat {

inline CLI::App& add_res(CLI::App& parent, ResRequest& request) {
    CLI::App& app = *parent.add_subcommand("res", "");
    add_presentation_options(app, request.presentation);
    return *app.allow_extras();
}

}  // namespace verbstat
