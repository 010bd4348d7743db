#include "loader/sources/netlink/rdma_netlink.h"

#include <rdma/rdma_netlink.h>

namespace verbstat {

// A refusal means that the device has gone, or that the kernel is too old to list this kind.
void RdmaNetlink::dump(uint16_t command, uint32_t device, const netlink::Take& take) {
    socket_.ask({command, true, {{RDMA_NLDEV_ATTR_DEV_INDEX, device}}}, take);
}

std::map<std::string, uint32_t> RdmaNetlink::devices() {
    std::map<std::string, uint32_t> found;
    socket_.ask({RDMA_NLDEV_CMD_GET, true}, [&](const netlink::Attributes& device) {
        found[device.text(RDMA_NLDEV_ATTR_DEV_NAME)] =
            device.number<uint32_t>(RDMA_NLDEV_ATTR_DEV_INDEX).value_or(0);
    });
    return found;
}

std::vector<ListedQp> RdmaNetlink::qps(uint32_t device) {
    std::vector<ListedQp> found;
    dump(RDMA_NLDEV_CMD_RES_QP_GET, device, [&](const netlink::Attributes& reply) {
        for (const netlink::Attributes& qp : reply.entries(RDMA_NLDEV_ATTR_RES_QP))
            found.push_back({qp.number<uint32_t>(RDMA_NLDEV_ATTR_RES_LQPN).value_or(0),
                             qp.number<uint8_t>(RDMA_NLDEV_ATTR_RES_TYPE).value_or(0),
                             qp.number<uint8_t>(RDMA_NLDEV_ATTR_RES_STATE).value_or(0),
                             qp.number<uint32_t>(RDMA_NLDEV_ATTR_RES_PID).value_or(0),
                             qp.text(RDMA_NLDEV_ATTR_RES_KERN_NAME),
                             qp.number<uint32_t>(RDMA_NLDEV_ATTR_RES_RQPN)});
    });
    return found;
}

void RdmaNetlink::visit_resources(uint32_t device) {
    for (const uint16_t command :
         {RDMA_NLDEV_CMD_RES_QP_GET, RDMA_NLDEV_CMD_RES_CM_ID_GET, RDMA_NLDEV_CMD_RES_CQ_GET,
          RDMA_NLDEV_CMD_RES_MR_GET, RDMA_NLDEV_CMD_RES_PD_GET, RDMA_NLDEV_CMD_RES_SRQ_GET})
        dump(command, device, {});
}

}  // namespace verbstat
