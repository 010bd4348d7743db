// The options of `verbstat serve`.
#pragma once

#include "cli/run_options.h"
#include "cli/serve.h"

namespace verbstat {

inline CLI::App& add_serve(CLI::App& parent, ServeRequest& /*request*/) {
    CLI::App& app = *parent.add_subcommand("serve", "");
    return *app.allow_extras();
}

}  // namespace verbstat
