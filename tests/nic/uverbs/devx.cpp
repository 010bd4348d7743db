// The firmware's side of DEVX: as many commands as libmlx5 and UCX need.
#include <rdma/mlx5_user_ioctl_cmds.h>

#include "nic/mailbox.h"
#include "nic/mlx5_queue.h"
#include "nic/uverbs/handlers.h"

namespace nic::devx {
namespace {

using namespace mailbox;

struct Exchange {
    uint32_t operator[](Field field) const { return get(request, field); }

    uint64_t address(Field umem, Field offset) const {
        return command.object((*this)[umem], Kind::umem).region.start + get(request, offset);
    }
    [[noreturn]] void refuse() const {
        set(reply, kStatus, kBadOpcode);
        throw Refusal{EREMOTEIO};
    }

    Command& command;
    std::span<const std::byte> request;
    std::span<std::byte> reply;
};

void query_capabilities(const Exchange& mail) {
    constexpr uint32_t kGeneral = 0;
    if (mail[kCapabilityType] != kGeneral) return;
    constexpr std::pair<Field, uint32_t> kCapabilities[] = {
        {cap::kLogMaxQp, 17},  {cap::kLogMaxRaReqDc, 4}, {cap::kLogMaxRaResDc, 4},        {cap::kNumPorts, 1},
        {cap::kLogMaxMsg, 30}, {cap::kCqeVersion, 1},    {cap::kCompactAddressVector, 1}, {cap::kDct, 1},
        {cap::kLogMaxRmp, 17}, {cap::kDmaMmoQp, 1}};
    for (const auto& [field, value] : kCapabilities) set(mail.reply, field, value);
}

Object& create_cq(const Exchange& mail) {
    const Ring ring{mail.address(cq::kUmemId, cq::kUmemOffset), mail.address(cq::kDbrUmemId, cq::kDbrAddr),
                    1U << mail[cq::kLogSize], uint32_t{sizeof(mlx5_cqe64)} << mail[cq::kCqeSize]};
    Object& made = mail.command.create(Kind::cq);
    made.completions = ring;
    return made;
}

Object& create_rmp(const Exchange& mail) {
    const Ring ring{.start = mail.address(rmp::kUmemId, rmp::kUmemOffset),
                    .doorbell = mail.address(rmp::kDbrUmemId, rmp::kDbrAddr),
                    .entries = 1U << mail[rmp::kLogSize],
                    .stride = 1U << mail[rmp::kLogStride],
                    .linked = (mail[rmp::kWqType] & rmp::kCyclic) == 0};
    Object& made = mail.command.create(Kind::srq);
    made.receives = ring;
    return made;
}

Transport transport_of(uint32_t service_type) {
    switch (service_type) {
        case qp::kRc: return Transport::rc;
        case qp::kUc: return Transport::uc;
        case qp::kUd: return Transport::ud;
        case qp::kDci: return Transport::dci;
        default: return Transport::other;
    }
}

Object& create_qp(const Exchange& mail) {
    const uint64_t doorbells = mail.address(qp::kDbrUmemId, qp::kDbrAddr);
    const Ring receives{mail.address(qp::kUmemId, qp::kUmemOffset), doorbells + MLX5_RCV_DBR * sizeof(__be32),
                        mail[qp::kRqType] == qp::kOwnRq ? 1U << mail[qp::kLogRqSize] : 0,
                        uint32_t{sizeof(mlx5_wqe_data_seg)} << mail[qp::kLogRqStride]};
    Object& made = mail.command.create(Kind::qp);
    made.receives = receives;
    made.sends = {receives.start + uint64_t{receives.entries} * receives.stride,
                  doorbells + MLX5_SND_DBR * sizeof(__be32),
                  mail[qp::kNoSq] != 0 ? 0 : 1U << mail[qp::kLogSqSize], MLX5_SEND_WQE_BB};
    made.qp = {.transport = transport_of(mail[qp::kServiceType]),
               .send_cq = mail[qp::kCqnSnd],
               .recv_cq = mail[qp::kCqnRcv],
               .srq = mail[qp::kRqType] == qp::kSharedRq ? mail[qp::kSrqn] : 0,
               .user_index = mail[qp::kUserIndex]};
    return made;
}

Object& create_dct(const Exchange& mail) {
    Object& made = mail.command.create(Kind::qp);
    made.qp = {.transport = Transport::dct,
               .state = IBV_QPS_RTR,
               .recv_cq = mail[dct::kCqn],
               .srq = mail[dct::kSrqn],
               .user_index = mail[dct::kUserIndex]};
    return made;
}

Object& create(const Exchange& mail) {
    switch (mail[kOpcode]) {
        case kCreateMkey: return mail.command.create(Kind::mkey);
        case kCreateCq: return create_cq(mail);
        case kCreateRmp: return create_rmp(mail);
        case kCreateQp: return create_qp(mail);
        case kCreateDct: return create_dct(mail);
        default: mail.refuse();
    }
}

}  // namespace

void general_command(Command& command) {
    const Exchange mail{command, command.input(MLX5_IB_ATTR_DEVX_OTHER_CMD_IN),
                        command.output(MLX5_IB_ATTR_DEVX_OTHER_CMD_OUT)};
    if (mail[kOpcode] == kQueryHcaCap) return query_capabilities(mail);
    if (mail[kOpcode] != kQueryLag) mail.refuse();
}

void register_umem(Command& command) {
    const auto start = command.get<uint64_t>(MLX5_IB_ATTR_DEVX_UMEM_REG_ADDR);
    const auto length = command.get<uint64_t>(MLX5_IB_ATTR_DEVX_UMEM_REG_LEN);
    Object& umem =
        command.create_at(MLX5_IB_ATTR_DEVX_UMEM_REG_HANDLE, Kind::umem, 0, pages_of(start, length));
    umem.region = {true, start, length};
    command.put(MLX5_IB_ATTR_DEVX_UMEM_REG_OUT_ID, umem.number);
}

void create_object(Command& command) {
    const Exchange mail{command, command.input(MLX5_IB_ATTR_DEVX_OBJ_CREATE_CMD_IN),
                        command.output(MLX5_IB_ATTR_DEVX_OBJ_CREATE_CMD_OUT)};
    Object& made = create(mail);
    made.devx = true;
    set(mail.reply, kNumber, made.number);
    command.put_handle(MLX5_IB_ATTR_DEVX_OBJ_CREATE_HANDLE, made.handle);
}

// The two methods number their attributes alike.
void modify_or_query_object(Command& command) {
    const Exchange mail{command, command.input(MLX5_IB_ATTR_DEVX_OBJ_MODIFY_CMD_IN),
                        command.output(MLX5_IB_ATTR_DEVX_OBJ_MODIFY_CMD_OUT)};
    Object& object = command.object_at(MLX5_IB_ATTR_DEVX_OBJ_MODIFY_HANDLE, Kind::qp);
    const auto enter = [&](ibv_qp_state state) { set_state(command.fabric, object, state); };
    switch (mail[kOpcode]) {
        case kRst2InitQp:
        case kInit2InitQp: return enter(IBV_QPS_INIT);
        case kInit2RtrQp:
            object.qp.peer = mail[qp::kRemoteQpn];
            object.qp.min_rnr_timer = mail[qp::kMinRnrNak];
            return enter(IBV_QPS_RTR);
        case kRtr2RtsQp:
            object.qp.timeout = mail[qp::kAckTimeout];
            object.qp.retry_count = mail[qp::kRetryCount];
            object.qp.rnr_retry = mail[qp::kRnrRetry];
            return enter(IBV_QPS_RTS);
        case k2ErrQp: return enter(IBV_QPS_ERR);
        case k2RstQp: return enter(IBV_QPS_RESET);
        case kQueryQp:
            set(mail.reply, qp::kState, object.qp.state);
            set(mail.reply, qp::kRemoteQpn, object.qp.peer);
            return set(mail.reply, qp::kRlid, 1);
        case kDrainDct: return;
        default: mail.refuse();
    }
}

}  // namespace nic::devx
