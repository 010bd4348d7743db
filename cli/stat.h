// `verbstat stat`, and `verbstat func`, which is the same with functions to measure.
#pragma once

#include <string>

#include "loader/session/options.h"

namespace verbstat {

enum class Format { table, json };

struct StatRequest {
    SessionOptions session;
    Format format = Format::table;
    std::string output;  // empty for the standard streams
    bool strict = false;
};

// Returns the exit status.
int run_stat(StatRequest request);

}  // namespace verbstat
