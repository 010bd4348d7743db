// The command line.
#pragma once

#include <variant>

#include "cli/counters.h"
#include "cli/diff.h"
#include "cli/doctor.h"
#include "cli/list.h"
#include "cli/record.h"
#include "cli/res.h"
#include "cli/script.h"
#include "cli/serve.h"
#include "cli/top.h"

namespace verbstat {

// Help or the version, to be printed.
struct Answer {
    std::string text;
};

using Request =
    std::variant<Answer, StatRequest, RecordRequest, ReportRequest, DiffRequest, ScriptRequest, ResRequest,
                 CountersRequest, ServeRequest, TopRequest, ListRequest, DoctorRequest>;

Request parse_arguments(std::vector<std::string> arguments);

}  // namespace verbstat
