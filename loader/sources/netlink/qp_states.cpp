#include "loader/sources/netlink/qp_states.h"

namespace verbstat {
namespace {

QueuePair unrecorded(const std::string& device, const ListedQp& listed, Namer& namer) {
    QueuePair qp{{device, !listed.consumer.empty()}};
    qp.owner.comm = listed.consumer;
    if (const auto process = listed.task != 0 ? Process::find(listed.task) : std::nullopt) {
        qp.owner.pid = process->pid();
        qp.owner.comm = process->comm();
        qp.owner.cgroup = namer.cgroup_of(process->pid());
    }
    qp.facts.number = vs_qp(listed.number);
    qp.facts.type = listed.type;
    qp.facts.state = listed.state;
    qp.facts.open = qp.facts.older = 1;
    qp.facts.peer_qp = listed.peer_qp.value_or(0);
    if (qp.facts.peer_qp != 0) qp.facts.set = VS_QP_DEST_QPN;
    return qp;
}

}  // namespace

void update_qp_states(RdmaNetlink& netlink, const Devices& devices, std::vector<QueuePair>& qps,
                      bool everyones, const std::string& device, Namer& namer) {
    std::map<std::string, std::map<uint32_t, size_t>> open;
    for (size_t i = 0; i < qps.size(); ++i) {
        if (qps[i].facts.open != 0) open[qps[i].owner.device][qps[i].facts.number] = i;
    }
    if (open.empty() && !everyones) return;
    for (const Device& known : devices.all()) {
        if (!known.present || !known.index) continue;
        const std::string& name = known.label;
        if ((!device.empty() && name != device) || (!everyones && !open.contains(name))) continue;
        auto& unmatched = open[name];
        for (const ListedQp& listed : netlink.qps(*known.index)) {
            // Each port has a management QP of the same number, so a record is used once.
            if (const auto recorded = unmatched.extract(vs_qp(listed.number))) {
                qps[recorded.mapped()].facts.state = listed.state;
            } else if (everyones) {
                qps.push_back(unrecorded(name, listed, namer));
            }
        }
    }
}

}  // namespace verbstat
