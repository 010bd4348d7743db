#include "nic/memory.h"

#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "nic/fabric.h"

namespace nic {
namespace {

// A failure to copy is no error: pinned pages outlive their mapping, and their process.
template <typename Copy>
bool with_region(const Fabric& fabric, const Segment& segment, uint32_t access, Copy copy) {
    if (segment.length == 0) return true;
    const uint32_t handle = handle_of(segment.key);
    if (fabric.find(handle, Kind::mw) != nullptr || fabric.find(handle, Kind::mkey) != nullptr) return true;
    const Object* mr = fabric.find(handle, Kind::mr);
    if (mr == nullptr || segment.key != key_of(handle)) return false;
    const Region& region = mr->region;
    const uint64_t offset = segment.address - region.iova;
    if (offset > region.length || segment.length > region.length - offset) return false;
    if ((region.access & access) != access) return false;
    if (region.backed) copy(mr->memory, region.start + offset);
    return true;
}

}  // namespace

bool Memory::read(const Fabric& fabric, uint64_t address, std::span<std::byte> into) const {
    if (pid == kGone) return false;
    if (pid == fabric.local_pid) {
        std::memcpy(into.data(), reinterpret_cast<const void*>(address), into.size());
        return true;
    }
    const iovec local{into.data(), into.size()};
    const iovec remote{reinterpret_cast<void*>(address), into.size()};
    return std::ssize(into) == (pid == kDevicePages
                                    ? preadv(fabric.file, &local, 1, static_cast<off_t>(address))
                                    : process_vm_readv(pid, &local, 1, &remote, 1, 0));
}

bool Memory::write(const Fabric& fabric, uint64_t address, std::span<const std::byte> from) const {
    if (pid == kGone) return false;
    if (pid == fabric.local_pid) {
        std::memcpy(reinterpret_cast<void*>(address), from.data(), from.size());
        return true;
    }
    const iovec local{const_cast<std::byte*>(from.data()), from.size()};
    const iovec remote{reinterpret_cast<void*>(address), from.size()};
    return std::ssize(from) == (pid == kDevicePages
                                    ? pwritev(fabric.file, &local, 1, static_cast<off_t>(address))
                                    : process_vm_writev(pid, &local, 1, &remote, 1, 0));
}

bool dma_read(const Fabric& fabric, const Segment& segment, uint32_t access, std::byte* into) {
    return with_region(fabric, segment, access, [&](const Memory& memory, uint64_t address) {
        memory.read(fabric, address, {into, segment.length});
    });
}

bool dma_write(const Fabric& fabric, const Segment& segment, uint32_t access, const std::byte* from) {
    return with_region(fabric, segment, access, [&](const Memory& memory, uint64_t address) {
        memory.write(fabric, address, {from, segment.length});
    });
}

Scattered scatter(const Fabric& fabric, std::span<const Segment> buffers, uint32_t skip,
                  std::span<const std::byte> data) {
    for (const Segment& buffer : buffers) {
        const uint32_t skipped = std::min(skip, buffer.length);
        const auto length = static_cast<uint32_t>(std::min<size_t>(data.size(), buffer.length - skipped));
        if (!dma_write(fabric, {buffer.key, buffer.address + skipped, length}, IBV_ACCESS_LOCAL_WRITE,
                       data.data()))
            return Scattered::bad_key;
        skip -= skipped;
        data = data.subspan(length);
    }
    return data.empty() ? Scattered::done : Scattered::too_long;
}

}  // namespace nic
