// The options of `verbstat top`.
#pragma once

#include "cli/run_options.h"
#include "cli/top.h"

namespace verbstat {

inline CLI::App& add_top(CLI::App& parent, TopRequest& /*request*/) {
    CLI::App& app = *parent.add_subcommand("top", "");
    return *app.allow_extras();
}

}  // namespace verbstat
