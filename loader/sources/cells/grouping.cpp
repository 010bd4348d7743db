#include "loader/sources/cells/grouping.h"

namespace verbstat {
namespace {

// Past a limit on rows, or outside our PID namespace, counts are kept without their owner's number.
std::string id_or_other(uint32_t id) { return id != 0 ? std::to_string(id) : "other"; }

}  // namespace

Labels Grouping::labels(const Owner& owner) const {
    Labels labels{{"device", owner.device}, {"origin", owner.kernel ? "kernel" : "user"}};
    // Kernel traffic is never the task's that happened to be running.
    if ((process || thread) && !owner.kernel) {
        labels["pid"] = id_or_other(owner.pid);
        labels["comm"] = owner.pid == 0 && owner.comm.empty() ? "other" : owner.comm;
        if (thread) labels["tid"] = id_or_other(owner.tid);
    }
    if (cpu) labels["cpu"] = owner.cpu ? std::to_string(*owner.cpu) : "unknown";
    return labels;
}

}  // namespace verbstat
