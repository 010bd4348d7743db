// Memory regions, windows and device memory.
#include <fcntl.h>
#include <rdma/mlx5_user_ioctl_cmds.h>
#include <sys/mman.h>

#include "nic/uverbs/handlers.h"
#include "nic/uverbs/memlock.h"

namespace nic {
namespace {

void check_access(uint32_t access) {
    const bool changed_remotely = (access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)) != 0;
    refuse_unless(!changed_remotely || (access & IBV_ACCESS_LOCAL_WRITE) != 0, EINVAL);
}

// Makes ib_umem_get's checks in its order, and returns how many pages the region pins.
uint64_t pages_to_pin(const Command& command, const Region& region) {
    check_access(region.access);
    if ((region.access & IBV_ACCESS_ON_DEMAND) != 0) return 0;
    refuse_unless(region.length != 0 && region.start + region.length > region.start, EINVAL);
    const uint64_t pages = pages_of(region.start, region.length);
    check_memlock(command.fabric, command.context, pages);
    void* first = reinterpret_cast<void*>(region.start & ~(kPageSize - 1));
    refuse_unless(msync(first, pages * kPageSize, MS_ASYNC) == 0, EFAULT);
    return pages;
}

}  // namespace

void reg_mr(Command& command) {
    const auto request = command.get<ib_uverbs_reg_mr>(UVERBS_ATTR_CORE_IN);
    const Region region{true, request.start, request.length, request.hca_va, request.access_flags};
    Object& mr = command.create(Kind::mr, request.pd_handle, pages_to_pin(command, region));
    mr.region = region;
    command.put(UVERBS_ATTR_CORE_OUT, ib_uverbs_reg_mr_resp{mr.handle, key_of(mr.handle), key_of(mr.handle)});
}

void rereg_mr(Command& command) {
    refuse_unless(!command.settings.efa, EOPNOTSUPP);
    const auto request = command.get<ib_uverbs_rereg_mr>(UVERBS_ATTR_CORE_IN);
    Object& mr = command.object(request.mr_handle, Kind::mr);
    const bool moves = (request.flags & IBV_REREG_MR_CHANGE_PD) != 0;
    const uint32_t pd = moves ? command.object(request.pd_handle, Kind::pd).handle : mr.pd;
    Region region = mr.region;
    if ((request.flags & IBV_REREG_MR_CHANGE_ACCESS) != 0) check_access(region.access = request.access_flags);
    if ((request.flags & IBV_REREG_MR_CHANGE_TRANSLATION) != 0) {
        region = {true, request.start, request.length, request.hca_va, region.access};
        const uint64_t pages = pages_to_pin(command, region);
        command.context.pinned_pages += pages - mr.pinned_pages;
        mr.pinned_pages = pages;
    }
    mr.region = region;
    command.use(mr.pd, -1);
    command.use(mr.pd = pd);
    command.put(UVERBS_ATTR_CORE_OUT, ib_uverbs_rereg_mr_resp{key_of(mr.handle), key_of(mr.handle)});
}

// Any open descriptor passes for a dma-buf.
void reg_dmabuf_mr(Command& command) {
    const Region region{.length = command.get<uint64_t>(UVERBS_ATTR_REG_DMABUF_MR_LENGTH),
                        .iova = command.get<uint64_t>(UVERBS_ATTR_REG_DMABUF_MR_IOVA),
                        .access = command.get<uint32_t>(UVERBS_ATTR_REG_DMABUF_MR_ACCESS_FLAGS)};
    check_access(region.access);
    refuse_unless(fcntl(command.get<int>(UVERBS_ATTR_REG_DMABUF_MR_FD), F_GETFD) >= 0, EBADF);
    Object& mr = command.create_at(UVERBS_ATTR_REG_DMABUF_MR_HANDLE, Kind::mr,
                                   command.handle(UVERBS_ATTR_REG_DMABUF_MR_PD_HANDLE));
    mr.region = region;
    command.put(UVERBS_ATTR_REG_DMABUF_MR_RESP_LKEY, key_of(mr.handle));
    command.put(UVERBS_ATTR_REG_DMABUF_MR_RESP_RKEY, key_of(mr.handle));
}

void alloc_mw(Command& command) {
    const Object& mw =
        command.create(Kind::mw, command.get<ib_uverbs_alloc_mw>(UVERBS_ATTR_CORE_IN).pd_handle);
    command.put(UVERBS_ATTR_CORE_OUT, ib_uverbs_alloc_mw_resp{mw.handle, key_of(mw.handle)});
}

void alloc_dm(Command& command) {
    Object& dm = command.create_at(UVERBS_ATTR_ALLOC_DM_HANDLE, Kind::dm);
    // libmlx5 maps the page with this offset: a command in the second byte, and the index round it.
    const auto index = static_cast<uint16_t>(dm.handle * (kMaxDeviceMemory / kPageSize));
    const uint64_t page = uint64_t{index} >> 8 << 16 | MLX5_IB_MMAP_DEVICE_MEM << 8 | (index & 0xff);
    dm.region = {true, page * kPageSize, command.get<uint64_t>(UVERBS_ATTR_ALLOC_DM_LENGTH)};
    command.put(MLX5_IB_ATTR_ALLOC_DM_RESP_START_OFFSET, uint64_t{0});
    command.put(MLX5_IB_ATTR_ALLOC_DM_RESP_PAGE_INDEX, index);
}

void reg_dm_mr(Command& command) {
    const Region& dm = command.object_at(UVERBS_ATTR_REG_DM_MR_DM_HANDLE, Kind::dm).region;
    const auto offset = command.get<uint64_t>(UVERBS_ATTR_REG_DM_MR_OFFSET);
    const auto length = command.get<uint64_t>(UVERBS_ATTR_REG_DM_MR_LENGTH);
    refuse_unless(offset <= dm.length && length <= dm.length - offset, EINVAL);
    Object& mr = command.create_at(UVERBS_ATTR_REG_DM_MR_HANDLE, Kind::mr,
                                   command.handle(UVERBS_ATTR_REG_DM_MR_PD_HANDLE));
    mr.memory.pid = Memory::kDevicePages;
    mr.region = {true, dm.start + offset, length, 0,
                 command.get<uint32_t>(UVERBS_ATTR_REG_DM_MR_ACCESS_FLAGS)};
    command.put(UVERBS_ATTR_REG_DM_MR_RESP_LKEY, key_of(mr.handle));
    command.put(UVERBS_ATTR_REG_DM_MR_RESP_RKEY, key_of(mr.handle));
}

}  // namespace nic
