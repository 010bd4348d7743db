// How the adapter reaches rings and regions, in place of DMA.
#pragma once

#include <sys/types.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

namespace nic {

class Fabric;

// An address space: that of a process, or with a pid of kDevicePages the fabric's file.
struct Memory {
    static constexpr pid_t kDevicePages = 0;
    static constexpr pid_t kGone = -1;

    bool read(const Fabric& fabric, uint64_t address, std::span<std::byte> into) const;
    bool write(const Fabric& fabric, uint64_t address, std::span<const std::byte> from) const;

    template <typename T>
    std::optional<T> load(const Fabric& fabric, uint64_t address) const {
        T value;
        if (!read(fabric, address, std::as_writable_bytes(std::span(&value, 1)))) return std::nullopt;
        return value;
    }

    template <typename T>
    bool store(const Fabric& fabric, uint64_t address, const T& value) const {
        return write(fabric, address, std::as_bytes(std::span(&value, 1)));
    }

    pid_t pid;
};

// One element of a scatter list.
struct Segment {
    uint32_t key;
    uint64_t address;
    uint32_t length;
};

constexpr uint32_t key_of(uint32_t handle) { return handle << 8; }
constexpr uint32_t handle_of(uint32_t key) { return key >> 8; }

// These copy `segment.length` bytes. They return false if the key does not cover them with the `access`
// needed.
bool dma_read(const Fabric& fabric, const Segment& segment, uint32_t access, std::byte* into);
bool dma_write(const Fabric& fabric, const Segment& segment, uint32_t access, const std::byte* from);

enum class Scattered { done, too_long, bad_key };
// Writes `data` to local buffers, after leaving out their first `skip` bytes.
Scattered scatter(const Fabric& fabric, std::span<const Segment> buffers, uint32_t skip,
                  std::span<const std::byte> data);

// A UD receive starts with room for a global routing header.
constexpr uint32_t kGrhSize = 40;

}  // namespace nic
