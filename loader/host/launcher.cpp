#include "loader/host/launcher.h"

#include <charconv>
#include <cstdlib>
#include <string_view>

namespace verbstat {
namespace {

// The first of these variables that is set.
std::string variable(std::initializer_list<const char*> names) {
    for (const char* name : names) {
        if (const char* value = std::getenv(name); value != nullptr && *value != '\0') return value;
    }
    return "";
}

std::optional<int> number_variable(std::initializer_list<const char*> names) {
    const std::string text = variable(names);
    int number = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
    return error == std::errc() && *end == '\0' && number >= 0 ? std::optional(number) : std::nullopt;
}

std::optional<JobMember> member_of(const char* rank_name, std::optional<int> size, std::string id) {
    const auto rank = number_variable({rank_name});
    if (!rank) return std::nullopt;
    return JobMember{*rank, {std::move(id), size > *rank ? size.value_or(0) : 0}};
}

std::optional<JobMember> slurm_task() {
    const std::string job = variable({"SLURM_JOB_ID", "SLURM_JOBID"});
    const std::string step = variable({"SLURM_STEP_ID", "SLURM_STEPID"});
    // A batch script is task 0 of an allocation whose other tasks do not run.
    if (step.empty() && variable({"ENVIRONMENT"}) == "BATCH") return member_of("SLURM_PROCID", 0, job);
    return member_of("SLURM_PROCID", number_variable({"SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"}),
                     job.empty() || step.empty() ? job : job + "." + step);
}

std::optional<JobMember> torch_worker() {
    std::string id = variable({"TORCHELASTIC_RUN_ID"});
    // That is torchrun's default, and so the same for every run.
    if (id == "none") id.clear();
    return member_of("RANK", number_variable({"WORLD_SIZE"}), id);
}

// RANK alone is too plain a name to trust. Where Slurm starts as many tasks, it may be a batch script's.
bool has_plain_rank() {
    const auto size = number_variable({"WORLD_SIZE"});
    const auto task = slurm_task();
    return size && !(task && task->job.size == *size);
}

// PMIx has the size only behind its API. Where srun is the launcher, Slurm's variables give it.
std::optional<JobMember> pmix_process() {
    const auto task = slurm_task();
    const std::string id = variable({"PMIX_NAMESPACE"});
    return member_of("PMIX_RANK", task && id.starts_with("slurm.") ? task->job.size : 0, id);
}

}  // namespace

// Launchers nest, and the outer one numbers the inner one's daemons. So the innermost comes first.
std::optional<JobMember> job_member() {
    const bool under_torchrun = !variable({"TORCHELASTIC_RUN_ID"}).empty();
    for (const auto& member : {
             under_torchrun ? torch_worker() : std::nullopt,
             member_of("OMPI_COMM_WORLD_RANK", number_variable({"OMPI_COMM_WORLD_SIZE"}),
                       variable({"PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid"})),
             pmix_process(),
             member_of("PMI_RANK", number_variable({"PMI_SIZE"}), variable({"PMI_JOBID"})),
             member_of("MV2_COMM_WORLD_RANK", number_variable({"MV2_COMM_WORLD_SIZE"}), ""),
             has_plain_rank() ? torch_worker() : std::nullopt,
             slurm_task(),
         }) {
        if (member) return member;
    }
    return std::nullopt;
}

std::optional<Job> current_job() {
    const auto member = job_member();
    return member && member->job != Job{} ? std::optional(member->job) : std::nullopt;
}

}  // namespace verbstat
