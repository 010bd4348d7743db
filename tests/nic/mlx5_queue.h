// Reads mlx5 rings, whose layouts are in mlx5dv.h.
#pragma once

#include <infiniband/mlx5dv.h>

#include <optional>
#include <vector>

#include "nic/fabric.h"

namespace nic::mlx5 {

// Words of a CQ's doorbell record.
constexpr uint64_t kConsumerIndexWord = 0;
constexpr uint64_t kArmWord = sizeof(uint32_t);
// The model keeps this in the arm word, since a first request for an event writes 0 there.
constexpr uint32_t kNotArmed = ~0U;
// QP numbers and CQ indices have 24 bits.
constexpr uint32_t kNumberMask = 0xffffff;

// A send WQE.
struct Request {
    uint8_t hardware_opcode;
    Opcode opcode;
    uint32_t blocks;
    bool signalled;
    __be32 immediate;
    uint32_t peer;
    // The remote buffer of an RDMA or atomic operation, or the destination of a memcpy.
    Segment target;
    mlx5_wqe_atomic_seg operands;
    std::vector<std::byte> inline_data;
    std::vector<Segment> buffers;
    uint64_t length;
};

// How many blocks or entries are posted beyond `ring.index`. None if the owner's memory is gone.
std::optional<uint16_t> posted(const Fabric& fabric, const Object& owner, const Ring& ring);

// None if no WQE of this QP starts at that block.
std::optional<Request> read_request(const Fabric& fabric, const Object& qp, uint32_t block);

// The address of the CQE, which is the last 64 bytes of its entry.
uint64_t cqe_address(const Ring& ring, uint32_t index);
uint8_t syndrome_of(ibv_wc_status status);
// Adds one CQE to `counts`, or takes it away if `sign` is -1.
void count_cqe(const mlx5_cqe64& cqe, int sign, Counts& counts);

}  // namespace nic::mlx5
