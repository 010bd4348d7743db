// One RDMA_VERBS_IOCTL, as the kernel's handlers see it: its attributes, its context and that context's
// objects.
#pragma once

#include <rdma/ib_user_ioctl_cmds.h>
#include <rdma/rdma_user_ioctl_cmds.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "nic/fabric.h"

namespace nic {

// Thrown to fail the ioctl.
struct Refusal {
    int error;
};

inline void refuse_unless(bool condition, int error) {
    if (!condition) throw Refusal{error};
}

class Command {
public:
    Command(Fabric& shared, Object& own_context, ib_uverbs_ioctl_hdr& header)
        : fabric(shared), settings(shared.state.settings), context(own_context), header_(header) {}

    bool has(uint16_t id) const { return find(id) != nullptr; }
    std::span<const std::byte> input(uint16_t id) const;
    // An input structure. Whatever the caller left out is zero.
    template <typename T>
    T get(uint16_t id) const {
        T value{};
        const auto bytes = input(id);
        std::copy_n(bytes.begin(), std::min(bytes.size(), sizeof value),
                    reinterpret_cast<std::byte*>(&value));
        return value;
    }
    // A handle or a descriptor, or 0 if it is absent.
    uint32_t handle(uint16_t id) const { return has(id) ? find(id)->data : 0; }

    // Zeroes an output attribute and marks it as written. Empty if the caller did not ask for it.
    std::span<std::byte> output(uint16_t id);
    template <typename T>
    void put(uint16_t id, const T& value) {
        const auto bytes = output(id);
        std::copy_n(reinterpret_cast<const std::byte*>(&value), std::min(bytes.size(), sizeof value),
                    bytes.begin());
    }
    void put_handle(uint16_t id, uint32_t handle);

    // Fails with EINVAL unless the context has such an object.
    Object& object(uint32_t handle, Kind kind) const;
    Object& object_at(uint16_t id, Kind kind) const { return object(handle(id), kind); }

    // Adds an object, after pinning `pinned_pages` for it. Whatever may refuse the command comes before this.
    Object& create(Kind kind, uint32_t pd = 0, uint64_t pinned_pages = 0);
    Object& create_at(uint16_t id, Kind kind, uint32_t pd = 0, uint64_t pinned_pages = 0);
    // Fails with EBUSY while other objects use it.
    void destroy(Object& object);
    // Keeps an object from being destroyed, or with -1 lets it go. A handle of 0 is none.
    void use(uint32_t handle, int change = 1);

    Fabric& fabric;
    const Settings& settings;
    Object& context;

private:
    ib_uverbs_attr* find(uint16_t id) const;

    ib_uverbs_ioctl_hdr& header_;
};

// The pages that a buffer touches.
constexpr uint64_t pages_of(uint64_t start, uint64_t length) {
    return (start % kPageSize + length + kPageSize - 1) / kPageSize;
}

}  // namespace nic
