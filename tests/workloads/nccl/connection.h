// One direction of a connection in NCCL's net_ib transport, with both its ends.
//
// The receiver posts an empty receive on each QP, and writes a clear-to-send entry into the sender's fifo.
// The sender then splits each buffer over the QPs, as chains of WRITEs that end in one with an immediate.
// Afterwards the receiver flushes, with a READ on a QP that is connected to itself.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "nccl/verbs.h"

struct Device {
    const Verbs& verbs;
    ibv_context* context;
    ibv_pd* pd;
    ibv_ah_attr address;
    // mlx5dv_create_qp, or null to use ibv_create_qp.
    ibv_qp* (*create_vendor_qp)(ibv_context*, ibv_qp_init_attr_ex*, void*);
};

class Connection {
public:
    static constexpr int qps = 4;
    // How many buffers one receive may group.
    static constexpr int max_group = 2;

    Connection(const Device& device, int messages);
    Connection(const Connection&) = delete;
    ~Connection();

    // Does whatever can be done without waiting. Returns whether there was anything.
    bool progress();
    bool finished() const { return flushed_ == messages_ && unreaped_ == 0; }

private:
    static constexpr int slots = 8;
    static constexpr uint32_t max_size = 32 << 10;

    struct alignas(64) ClearToSend {
        uint64_t address;
        uint32_t rkey;
        uint32_t group;
        uint64_t sequence;
    };
    using Fifo = std::array<std::array<ClearToSend, max_group>, slots>;

    struct End {
        ibv_cq* cq;
        std::array<ibv_qp*, qps> pairs;
        std::vector<char> data = std::vector<char>(max_group * max_size);
        Fifo fifo{};
        std::array<uint32_t, max_group> sizes{};
        ibv_mr *data_mr, *fifo_mr, *sizes_mr;
    };

    void open(End& end) const;
    ibv_qp* create_qp(ibv_cq* cq) const;
    void connect(ibv_qp* qp, const ibv_qp* peer) const;
    void post(ibv_qp* qp, ibv_send_wr* chain);
    void post_receive(int message);
    bool try_send(int message);
    void flush();
    bool reap(const End& end);

    const Device& device_;
    const int messages_;
    End sender_, receiver_;
    ibv_qp* flusher_;
    int posted_ = 0, sent_ = 0, flushed_ = 0;
    // Signalled requests whose completions are still to be polled.
    int unreaped_ = 0;
    std::array<int, qps> arrived_{};
};
