// The command line.
#pragma once

#include <variant>

#include "cli/doctor.h"
#include "cli/list.h"
#include "cli/stat.h"

namespace verbstat {

// Help or the version, to be printed.
struct Answer {
    std::string text;
};

using Request = std::variant<Answer, StatRequest, ListRequest, DoctorRequest>;

Request parse_arguments(std::vector<std::string> arguments);

}  // namespace verbstat
