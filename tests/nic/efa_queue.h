// The layouts of EFA's rings. libefa has them in efa_io_defs.h, which it does not install.
#pragma once

#include <cstdint>

#include "nic/fabric.h"

namespace nic::efa {

enum Operation : uint8_t { kSend, kRdmaRead };
enum Queue : uint8_t { kSendQueue = 1, kReceiveQueue };
enum Status : uint8_t {
    kOk,
    kFlushed,
    kUnsupportedOperation = 3,
    kInvalidLkey = 5,
    kBadLength,
    kBadRemoteAddress,
    kBadPeerQp = 9,
    kReceiverNotReady,
    kBadRemoteLength,
};

struct Buffer {
    Segment segment() const { return {key, address, length}; }

    uint32_t length, key;
    uint64_t address;
};

struct SendWqe {
    uint16_t request_id;
    uint8_t operation : 4, has_immediate : 1, is_inline : 1, : 2;
    uint8_t control;
    uint16_t peer;
    // Bytes if inline, and otherwise buffers.
    uint16_t count;
    uint32_t immediate;
    uint16_t ah;
    uint8_t reserved[18];
    // Or inline data. A read has the remote buffer first, and then the local one.
    Buffer buffers[2];

    Opcode opcode() const {
        if (operation != kSend) return operation == kRdmaRead ? Opcode::rdma_read : Opcode::other;
        return has_immediate ? Opcode::send_with_imm : Opcode::send;
    }
    std::span<const Buffer> local_buffers() const {
        if (is_inline) return {};
        return operation == kSend ? std::span(buffers, count < 2 ? count : 2) : std::span(buffers + 1, 1);
    }
    uint64_t length() const {
        uint64_t sum = is_inline ? count : 0;
        for (const Buffer& buffer : local_buffers()) sum += buffer.length;
        return sum;
    }
};
static_assert(sizeof(SendWqe) == 64);

// A receive WR takes one for each buffer.
struct ReceiveDescriptor {
    uint64_t address;
    uint16_t request_id, length;
    uint32_t key : 24, : 6, first : 1, last : 1;
};
static_assert(sizeof(ReceiveDescriptor) == 16);

struct Cqe {
    uint16_t request_id;
    Status status;
    uint8_t phase : 1, queue : 2, has_immediate : 1, operation : 3, : 1;
    uint16_t qp, length, ah, peer;
    uint32_t immediate;
};
static_assert(sizeof(Cqe) == 16);

// Every AH has this number, since there is one address.
constexpr uint16_t kAddressHandle = 1;

// How many entries are posted beyond `ring.index`.
inline uint16_t posted(const Fabric& fabric, const Object& qp, const Ring& ring) {
    return qp.memory.load<uint32_t>(fabric, ring.doorbell).value() - ring.index;
}

}  // namespace nic::efa
