#include "loader/sources/cells/grouping.h"

#include "loader/host/cgroups.h"

namespace verbstat {
namespace {

// Past a limit on rows, or outside our PID namespace, counts are kept without their owner's number.
std::string id_or_other(uint32_t id) {
    return id == kExited ? kExitedName : id != 0 ? std::to_string(id) : "other";
}

}  // namespace

std::string qp_label(uint32_t field) {
    return field >= VS_QP_NUMBERED ? std::to_string(field - VS_QP_NUMBERED)
           : field == VS_QP_NONE   ? "unknown"
                                   : "other";
}

uint32_t QpRows::admit(const Owner& owner, uint32_t field) {
    if (field < VS_QP_NUMBERED) return field;
    const QpId qp = id_of(owner, field);
    if (admitted_.contains(qp)) return field;
    if (admitted_.size() < most_ && !refused_.contains(qp)) {
        admitted_.insert(qp);
        return field;
    }
    // A row that comes free later must not take this QP's counts out of `other`.
    refused_.insert(qp);
    overflowed_ = true;
    return VS_QP_OTHER;
}

std::vector<std::string> Grouping::label_names() const {
    std::vector<std::string> names;
    for (const auto& [wanted, name] : {std::pair(process || thread, "pid"),
                                       {process || thread, "comm"},
                                       {thread, "tid"},
                                       {cpu, "cpu"},
                                       {qp, "qp"},
                                       {cgroup, "cgroup"},
                                       {job, "slurm_job"},
                                       {pod, "pod"},
                                       {consumer, "consumer"},
                                       {caller, "caller"},
                                       {verb, "verb"}}) {
        if (wanted) names.emplace_back(name);
    }
    return names;
}

Labels Grouping::labels(const Owner& owner) const {
    Labels labels{{"device", owner.device}, {"origin", owner.kernel ? "kernel" : "user"}};
    // Kernel traffic is never the task's that happened to be running.
    if ((process || thread) && !owner.kernel) {
        labels["pid"] = id_or_other(owner.pid);
        labels["comm"] = owner.pid == 0 && owner.comm.empty() ? "other" : owner.comm;
        if (thread) labels["tid"] = id_or_other(owner.tid);
    }
    if (needs_cgroups() && !owner.kernel) {
        const std::string path = !owner.cgroup.empty() ? owner.cgroup : owner.pid != 0 ? "unknown" : "other";
        if (cgroup) labels["cgroup"] = path;
        const auto within = [&](auto name_in) {
            return path[0] == '/' ? name_in(path).value_or("none") : path[0] == '#' ? "unknown" : path;
        };
        if (job) labels["slurm_job"] = within(slurm_job_of);
        if (pod) labels["pod"] = within(pod_of);
    }
    if (consumer && owner.kernel) labels["consumer"] = owner.comm.empty() ? "other" : owner.comm;
    if (cpu) labels["cpu"] = owner.cpu ? std::to_string(*owner.cpu) : "unknown";
    return labels;
}

}  // namespace verbstat
