// `verbstat doctor`
#pragma once

#include "cli/presenter.h"

namespace verbstat {

struct DoctorRequest {
    Format format = Format::table;
    bool strict = false;
};

// Returns the exit status.
int run_doctor(const DoctorRequest& request);

}  // namespace verbstat
