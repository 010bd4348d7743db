// What the launcher of a parallel job, such as mpirun, srun or torchrun, tells each rank in its environment.
#pragma once

#include <optional>

#include "loader/model/job.h"

namespace verbstat {

struct JobMember {
    int rank = 0;
    Job job;
};

// Nothing if no launcher started this process.
std::optional<JobMember> job_member();

// Nothing if the launcher gives neither an id nor a size.
std::optional<Job> current_job();

}  // namespace verbstat
