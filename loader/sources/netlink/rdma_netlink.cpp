#include "loader/sources/netlink/rdma_netlink.h"

#include <libmnl/libmnl.h>
#include <rdma/rdma_netlink.h>

#include <cerrno>

#include "loader/model/error.h"

namespace verbstat {
namespace {

using Attributes = std::map<uint16_t, const nlattr*>;

int keep_attribute(const nlattr* attribute, void* attributes) {
    (*static_cast<Attributes*>(attributes))[mnl_attr_get_type(attribute)] = attribute;
    return MNL_CB_OK;
}

template <class T>
std::optional<T> number(const Attributes& attributes, uint16_t type) {
    const auto found = attributes.find(type);
    if (found == attributes.end() || mnl_attr_get_payload_len(found->second) != sizeof(T))
        return std::nullopt;
    return *static_cast<const T*>(mnl_attr_get_payload(found->second));
}

std::string text(const Attributes& attributes, uint16_t type) {
    const auto found = attributes.find(type);
    return found != attributes.end() && mnl_attr_validate(found->second, MNL_TYPE_NUL_STRING) == 0
               ? mnl_attr_get_str(found->second)
               : "";
}

int keep_qp(const nlattr* entry, void* qps) {
    Attributes fields;
    mnl_attr_parse_nested(entry, keep_attribute, &fields);
    static_cast<std::vector<ListedQp>*>(qps)->push_back(
        {number<uint32_t>(fields, RDMA_NLDEV_ATTR_RES_LQPN).value_or(0),
         number<uint8_t>(fields, RDMA_NLDEV_ATTR_RES_TYPE).value_or(0),
         number<uint8_t>(fields, RDMA_NLDEV_ATTR_RES_STATE).value_or(0),
         number<uint32_t>(fields, RDMA_NLDEV_ATTR_RES_PID).value_or(0),
         text(fields, RDMA_NLDEV_ATTR_RES_KERN_NAME), number<uint32_t>(fields, RDMA_NLDEV_ATTR_RES_RQPN)});
    return MNL_CB_OK;
}

}  // namespace

RdmaNetlink::RdmaNetlink() : socket_(mnl_socket_open2(NETLINK_RDMA, SOCK_CLOEXEC), mnl_socket_close) {
    if (!socket_ || mnl_socket_bind(socket_.get(), 0, MNL_SOCKET_AUTOPID) != 0)
        throw Error(describe_errno("open the kernel's RDMA netlink", errno), "load ib_core");
}

void RdmaNetlink::dump(uint16_t command, std::optional<uint32_t> device,
                       const std::function<void(const Attributes&)>& take) {
    std::vector<char> buffer(32 << 10);
    nlmsghdr* request = mnl_nlmsg_put_header(buffer.data());
    request->nlmsg_type = RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, command);
    request->nlmsg_flags = NLM_F_REQUEST | NLM_F_DUMP;
    request->nlmsg_seq = ++sequence_;
    if (device) mnl_attr_put_u32(request, RDMA_NLDEV_ATTR_DEV_INDEX, *device);
    if (mnl_socket_sendto(socket_.get(), request, request->nlmsg_len) < 0)
        throw Error(describe_errno("ask the kernel for RDMA resources", errno));

    for (;;) {
        int size = static_cast<int>(mnl_socket_recvfrom(socket_.get(), buffer.data(), buffer.size()));
        if (size < 0) throw Error(describe_errno("read RDMA resources from the kernel", errno));
        for (auto* message = reinterpret_cast<const nlmsghdr*>(buffer.data()); mnl_nlmsg_ok(message, size);
             message = mnl_nlmsg_next(message, &size)) {
            if (message->nlmsg_seq != sequence_) continue;
            // An error means that the device has gone, or that the kernel is too old to list this kind.
            if (message->nlmsg_type == NLMSG_DONE || message->nlmsg_type == NLMSG_ERROR) return;
            Attributes attributes;
            mnl_attr_parse(message, 0, keep_attribute, &attributes);
            take(attributes);
        }
    }
}

std::map<std::string, uint32_t> RdmaNetlink::devices() {
    std::map<std::string, uint32_t> found;
    dump(RDMA_NLDEV_CMD_GET, std::nullopt, [&](const Attributes& attributes) {
        found[text(attributes, RDMA_NLDEV_ATTR_DEV_NAME)] =
            number<uint32_t>(attributes, RDMA_NLDEV_ATTR_DEV_INDEX).value_or(0);
    });
    return found;
}

std::vector<ListedQp> RdmaNetlink::qps(uint32_t device) {
    std::vector<ListedQp> found;
    dump(RDMA_NLDEV_CMD_RES_QP_GET, device, [&](const Attributes& attributes) {
        if (const auto table = attributes.find(RDMA_NLDEV_ATTR_RES_QP); table != attributes.end())
            mnl_attr_parse_nested(table->second, keep_qp, &found);
    });
    return found;
}

void RdmaNetlink::visit_resources(uint32_t device) {
    for (const uint16_t command :
         {RDMA_NLDEV_CMD_RES_QP_GET, RDMA_NLDEV_CMD_RES_CM_ID_GET, RDMA_NLDEV_CMD_RES_CQ_GET,
          RDMA_NLDEV_CMD_RES_MR_GET, RDMA_NLDEV_CMD_RES_PD_GET, RDMA_NLDEV_CMD_RES_SRQ_GET})
        dump(command, device, [](const Attributes& /*attributes*/) {});
}

}  // namespace verbstat
