#include "nic/mlx5_queue.h"

#include <bit>
#include <cstring>

namespace nic::mlx5 {
namespace {

constexpr size_t kUnit = 16;  // a WQE's size is given in these
constexpr uint32_t kUnitsMask = 0x3f;
constexpr uint32_t kInlineLengthMask = 0x3ff;

constexpr std::pair<ibv_wc_status, uint8_t> kSyndromes[] = {
    {IBV_WC_LOC_LEN_ERR, MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR},
    {IBV_WC_LOC_QP_OP_ERR, MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR},
    {IBV_WC_LOC_PROT_ERR, MLX5_CQE_SYNDROME_LOCAL_PROT_ERR},
    {IBV_WC_WR_FLUSH_ERR, MLX5_CQE_SYNDROME_WR_FLUSH_ERR},
    {IBV_WC_REM_INV_REQ_ERR, MLX5_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR},
    {IBV_WC_REM_ACCESS_ERR, MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR},
    {IBV_WC_REM_OP_ERR, MLX5_CQE_SYNDROME_REMOTE_OP_ERR},
    {IBV_WC_RETRY_EXC_ERR, MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR},
    {IBV_WC_RNR_RETRY_EXC_ERR, MLX5_CQE_SYNDROME_RNR_RETRY_EXC_ERR},
};

// Takes a WQE's segments in turn. Beyond its end they are zeroes.
class Segments {
public:
    explicit Segments(std::span<const std::byte> bytes) : rest_(bytes) {}

    template <typename T>
    T peek() const {
        T value{};
        std::memcpy(&value, rest_.data(), std::min(sizeof value, rest_.size()));
        return value;
    }
    std::span<const std::byte> skip(size_t size) {
        const auto taken = rest_.first(std::min(size, rest_.size()));
        rest_ = rest_.subspan(taken.size());
        return taken;
    }
    template <typename T>
    T take() {
        const T value = peek<T>();
        skip(sizeof value);
        return value;
    }
    Segment take_buffer() {
        const auto data = take<mlx5_wqe_data_seg>();
        return {be32toh(data.lkey), be64toh(data.addr), be32toh(data.byte_count)};
    }
    bool empty() const { return rest_.empty(); }

private:
    std::span<const std::byte> rest_;
};

Opcode opcode_of(uint8_t hardware_opcode) {
    switch (hardware_opcode) {
        case MLX5_OPCODE_NOP: return Opcode::nop;
        case MLX5_OPCODE_SEND_INVAL: return Opcode::send_with_inv;
        case MLX5_OPCODE_RDMA_WRITE: return Opcode::rdma_write;
        case MLX5_OPCODE_RDMA_WRITE_IMM: return Opcode::rdma_write_with_imm;
        case MLX5_OPCODE_SEND: return Opcode::send;
        case MLX5_OPCODE_SEND_IMM: return Opcode::send_with_imm;
        case MLX5_OPCODE_RDMA_READ: return Opcode::rdma_read;
        case MLX5_OPCODE_ATOMIC_CS: return Opcode::atomic_cmp_and_swp;
        case MLX5_OPCODE_ATOMIC_FA: return Opcode::atomic_fetch_and_add;
        case MLX5_OPCODE_UMR: return Opcode::umr;
        case MLX5_OPCODE_MMO: return Opcode::memcpy;
        default: return Opcode::other;
    }
}

// libmlx5 binds windows and invalidates keys with UMR WQEs too.
Opcode purpose_of_umr(const Fabric& fabric, uint32_t key, Segments segments) {
    segments.skip(sizeof(mlx5_wqe_umr_ctrl_seg));
    if ((segments.peek<uint8_t>() & MLX5_WQE_MKEY_CONTEXT_FREE) != 0) return Opcode::local_inv;
    return fabric.find(handle_of(key), Kind::mkey) != nullptr ? Opcode::umr : Opcode::bind_mw;
}

void read_data(Segments& segments, Request& request) {
    while (!segments.empty()) {
        const uint32_t word = be32toh(segments.peek<__be32>());
        if ((word & MLX5_INLINE_SEG) == 0) {
            request.buffers.push_back(segments.take_buffer());
            request.length += word;
            continue;
        }
        const uint32_t length = word & kInlineLengthMask;
        segments.skip(sizeof word);
        const auto data = segments.skip(length);
        segments.skip(-(sizeof word + length) % kUnit);
        request.inline_data.insert(request.inline_data.end(), data.begin(), data.end());
        request.length += length;
    }
}

void read_transfer(Transport transport, Segments& segments, Request& request) {
    if (transport == Transport::ud || transport == Transport::dci) {
        const uint32_t destination = be32toh(segments.peek<mlx5_wqe_av>().dqp_dct);
        request.peer = destination & kNumberMask;
        segments.skip((destination & MLX5_EXTENDED_UD_AV) != 0 ? sizeof(mlx5_wqe_av) : kUnit);
    }
    const Opcode opcode = request.opcode;
    if (opcode != Opcode::send && opcode != Opcode::send_with_imm && opcode != Opcode::send_with_inv) {
        const auto remote = segments.take<mlx5_wqe_raddr_seg>();
        request.target = {be32toh(remote.rkey), be64toh(remote.raddr)};
    }
    if (opcode == Opcode::atomic_cmp_and_swp || opcode == Opcode::atomic_fetch_and_add)
        request.operands = segments.take<mlx5_wqe_atomic_seg>();
    read_data(segments, request);
    request.target.length = request.length;
}

}  // namespace

std::optional<uint16_t> posted(const Fabric& fabric, const Object& owner, const Ring& ring) {
    if (ring.entries == 0) return 0;
    const auto doorbell = owner.memory.load<__be32>(fabric, ring.doorbell);
    if (!doorbell) return std::nullopt;
    return be32toh(*doorbell) - ring.index;
}

std::optional<Request> read_request(const Fabric& fabric, const Object& qp, uint32_t block) {
    std::array<std::byte, (kUnitsMask + 1) * kUnit> bytes;
    const auto read_block = [&](uint32_t i) {
        return qp.memory.read(fabric, qp.sends.slot(block + i),
                              {&bytes[i * MLX5_SEND_WQE_BB], MLX5_SEND_WQE_BB});
    };
    if (!read_block(0)) return std::nullopt;
    const auto control = Segments(bytes).peek<mlx5_wqe_ctrl_seg>();
    const uint32_t index_and_opcode = be32toh(control.opmod_idx_opcode);
    const uint32_t number_and_size = be32toh(control.qpn_ds);
    const uint32_t size = (number_and_size & kUnitsMask) * kUnit;
    if (size == 0 || number_and_size >> 8 != qp.number ||
        static_cast<uint16_t>((index_and_opcode >> 8) - block) != 0)
        return std::nullopt;

    Request request{.hardware_opcode = static_cast<uint8_t>(index_and_opcode),
                    .opcode = opcode_of(index_and_opcode),
                    .blocks = (size + MLX5_SEND_WQE_BB - 1) / MLX5_SEND_WQE_BB,
                    .signalled = (control.fm_ce_se & MLX5_WQE_CTRL_CQ_UPDATE) != 0,
                    .immediate = control.imm,
                    .peer = qp.qp.peer};
    for (uint32_t i = 1; i < request.blocks; ++i) {
        if (!read_block(i)) return std::nullopt;
    }
    Segments segments({&bytes[sizeof control], size - sizeof control});
    switch (request.opcode) {
        case Opcode::nop:
        case Opcode::other: break;
        case Opcode::umr: request.opcode = purpose_of_umr(fabric, be32toh(control.imm), segments); break;
        case Opcode::memcpy:
            segments.skip(kUnit);  // metadata
            request.buffers.push_back(segments.take_buffer());
            request.target = segments.take_buffer();
            request.length = request.target.length;
            break;
        default: read_transfer(qp.qp.transport, segments, request);
    }
    return request;
}

uint64_t cqe_address(const Ring& ring, uint32_t index) {
    return ring.slot(index) + ring.stride - sizeof(mlx5_cqe64);
}

uint8_t syndrome_of(ibv_wc_status status) {
    for (const auto& [known, syndrome] : kSyndromes) {
        if (known == status) return syndrome;
    }
    return 0;
}

void count_cqe(const mlx5_cqe64& cqe, int sign, Counts& counts) {
    const int opcode = cqe.op_own >> 4;
    if (opcode == MLX5_CQE_REQ_ERR || opcode == MLX5_CQE_RESP_ERR) {
        for (const auto& [status, syndrome] : kSyndromes) {
            if (syndrome == std::bit_cast<mlx5_err_cqe>(cqe).syndrome) counts.completions[status] += sign;
        }
        return;
    }
    counts.completions[IBV_WC_SUCCESS] += sign;
    if (opcode == MLX5_CQE_REQ) return;
    counts.receives += sign;
    counts.recv_bytes += sign * int64_t{be32toh(cqe.byte_cnt)};
}

}  // namespace nic::mlx5
