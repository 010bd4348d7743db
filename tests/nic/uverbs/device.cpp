// The device, its one port, and the objects that hold no memory.
#include <fcntl.h>
#include <rdma/efa-abi.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <cstdio>

#include "nic/efa_queue.h"
#include "nic/uverbs/handlers.h"

namespace nic {
namespace {

// tests/support/nic.py puts the same addresses in sysfs.
constexpr uint64_t kFirstGuid = 0x0200000000000001;
constexpr uint64_t kLinkLocalPrefix = 0xfe80ULL << 48;
constexpr uint64_t kFirstMappedIpv4 = 0xffffc0000201;  // ::ffff:192.0.2.1
// As on real ports, the table ends in empty slots.
constexpr uint32_t kGidSlots = 4;
constexpr uint32_t kGids = 2;

ib_uverbs_gid_entry gid_entry(const Command& command, uint32_t index) {
    const uint8_t device = command.context.device;
    ib_uverbs_gid_entry entry{.gid = {htobe64(kLinkLocalPrefix), htobe64(kFirstGuid + device + (index << 8))},
                              .gid_index = index,
                              .port_num = 1};
    if (!command.settings.roce) return entry;
    entry.gid_type = IB_UVERBS_GID_TYPE_ROCE_V2;
    if (index == 1) {
        entry.gid[0] = 0;
        entry.gid[1] = htobe64(kFirstMappedIpv4 + device);
    }
    return entry;
}

}  // namespace

void get_context(Command& command) {
    command.settings.efa ? efa::get_context(command) : mlx5::get_context(command);
    command.put(UVERBS_ATTR_GET_CONTEXT_NUM_COMP_VECTORS, uint32_t{1});
    command.put(UVERBS_ATTR_GET_CONTEXT_CORE_SUPPORT, uint64_t{IB_UVERBS_CORE_SUPPORT_OPTIONAL_MR_ACCESS});
}

void query_device(Command& command) {
    const bool efa = command.settings.efa;
    ib_uverbs_ex_query_device_resp reply{};
    ib_uverbs_query_device_resp& device = reply.base;
    device.fw_ver = 20ULL << 32 | 31 << 16 | 1014;
    device.node_guid = device.sys_image_guid = htobe64(kFirstGuid + command.context.device);
    device.max_mr_size = ~0ULL;
    device.page_size_cap = ~(kPageSize - 1);
    device.vendor_id = efa ? 0x1d0f : 0x2c9;
    device.vendor_part_id = efa ? 0xefa1 : 4123;
    device.max_qp = device.max_cq = device.max_mr = device.max_pd = device.max_ah = kMaxObjects;
    device.max_qp_wr = efa ? efa::kMaxSendWrs : 32768;
    device.max_sge = efa ? 2 : 30;
    device.max_sge_rd = efa ? 1 : 30;
    device.max_cqe = efa ? efa::kMaxCqEntries : (1 << 22) - 1;
    device.max_pkeys = device.phys_port_cnt = 1;
    if (!efa) {
        device.max_qp_rd_atom = device.max_qp_init_rd_atom = 16;
        device.max_res_rd_atom = 1 << 20;
        device.atomic_cap = IBV_ATOMIC_HCA;
        device.max_srq = device.max_mw = kMaxObjects;
        device.max_srq_wr = 32767;
        device.max_srq_sge = 31;
        reply.max_dm_size = kMaxDeviceMemory;
    }
    reply.response_length = sizeof reply;
    command.put(UVERBS_ATTR_CORE_OUT, reply);
    efa ? efa::query_device(command) : mlx5::query_device(command);
}

void query_port(Command& command) {
    refuse_unless(command.get<uint8_t>(UVERBS_ATTR_QUERY_PORT_PORT_NUM) == 1, EINVAL);
    const Settings& settings = command.settings;
    constexpr uint8_t kFourLanes = 2, kEdr = 32, kLinkUp = 5, kEightVirtualLanes = 4;
    ib_uverbs_query_port_resp_ex reply{};
    ib_uverbs_query_port_resp& port = reply.legacy_resp;
    port.max_msg_sz = settings.efa ? 8928 : 1 << 30;
    port.gid_tbl_len = settings.efa ? 1 : kGidSlots;
    port.pkey_tbl_len = 1;
    port.lid = port.sm_lid = settings.efa || settings.roce ? 0 : 1;
    port.state = IBV_PORT_ACTIVE;
    port.max_mtu = port.active_mtu = IBV_MTU_4096;
    port.max_vl_num = kEightVirtualLanes;
    port.active_width = kFourLanes;
    port.active_speed = kEdr;
    port.phys_state = kLinkUp;
    if (!settings.efa) port.link_layer = settings.roce ? IBV_LINK_LAYER_ETHERNET : IBV_LINK_LAYER_INFINIBAND;
    if (settings.roce) port.flags = IBV_QPF_GRH_REQUIRED;
    command.put(UVERBS_ATTR_QUERY_PORT_RESP, reply);
}

void query_gid_entry(Command& command) {
    const auto index = command.get<uint32_t>(UVERBS_ATTR_QUERY_GID_ENTRY_GID_INDEX);
    refuse_unless(command.get<uint32_t>(UVERBS_ATTR_QUERY_GID_ENTRY_PORT) == 1 && index < kGidSlots, EINVAL);
    refuse_unless(index < kGids, ENODATA);
    command.put(UVERBS_ATTR_QUERY_GID_ENTRY_RESP_ENTRY, gid_entry(command, index));
}

void query_gid_table(Command& command) {
    const std::array<ib_uverbs_gid_entry, kGids> table{gid_entry(command, 0), gid_entry(command, 1)};
    refuse_unless(command.output(UVERBS_ATTR_QUERY_GID_TABLE_RESP_ENTRIES).size() >= sizeof table, EINVAL);
    command.put(UVERBS_ATTR_QUERY_GID_TABLE_RESP_ENTRIES, table);
    command.put(UVERBS_ATTR_QUERY_GID_TABLE_RESP_NUM_ENTRIES, uint64_t{kGids});
}

void alloc_pd(Command& command) {
    const uint32_t handle = command.create(Kind::pd).handle;
    command.put(UVERBS_ATTR_CORE_OUT, ib_uverbs_alloc_pd_resp{handle});
    if (command.settings.efa) {
        command.put(UVERBS_ATTR_UHW_OUT, efa_ibv_alloc_pd_resp{.pdn = static_cast<uint16_t>(handle)});
    } else {
        command.put(UVERBS_ATTR_UHW_OUT, mlx5_ib_alloc_pd_resp{handle});
    }
}

void check_path(const Command& command, uint8_t port, bool is_global, uint8_t gid_index) {
    refuse_unless(port == 1 && (is_global ? gid_index < kGidSlots : !command.settings.roce), EINVAL);
    refuse_unless(!is_global || gid_index < kGids, ENODATA);
}

void create_ah(Command& command) {
    const auto request = command.get<ib_uverbs_create_ah>(UVERBS_ATTR_CORE_IN);
    check_path(command, request.attr.port_num, request.attr.is_global != 0, request.attr.grh.sgid_index);
    command.put(UVERBS_ATTR_CORE_OUT,
                ib_uverbs_create_ah_resp{command.create(Kind::ah, request.pd_handle).handle});
    command.output(UVERBS_ATTR_UHW_OUT);
    if (command.settings.efa)
        command.put(UVERBS_ATTR_UHW_OUT, efa_ibv_create_ah_resp{.efa_address_handle = efa::kAddressHandle});
}

// A pipe that is open both ways, so that it has no end of file. The adapter opens it through /proc.
void create_comp_channel(Command& command) {
    std::array<int, 2> ends;
    if (pipe2(ends.data(), O_CLOEXEC) != 0) throw Refusal{errno};
    std::array<char, 32> path;
    std::snprintf(path.data(), path.size(), "/proc/self/fd/%d", ends[0]);
    const int channel = open(path.data(), O_RDWR | O_CLOEXEC);
    for (const int end : ends) close(end);
    refuse_unless(channel >= 0, EMFILE);
    command.put(UVERBS_ATTR_CORE_OUT, ib_uverbs_create_comp_channel_resp{static_cast<uint32_t>(channel)});
}

int silent_descriptor() {
    const int descriptor = eventfd(0, EFD_CLOEXEC);
    if (descriptor < 0) throw Refusal{errno};
    return descriptor;
}

}  // namespace nic
