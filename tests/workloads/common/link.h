// Two QPs of one device, connected to each other, with everything that traffic between them needs.
#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <vector>

// Opens every device, or the first `limit`.
std::vector<ibv_context*> open_devices(size_t limit = SIZE_MAX);
void close_device(ibv_context* context);

// The address of the device's own port.
ibv_ah_attr own_address(ibv_context* context);

struct LinkOptions {
    ibv_qp_type type = IBV_QPT_RC;
    bool extended_qp = false;
    bool extended_cq = false;
    uint64_t wc_flags = IBV_WC_EX_WITH_BYTE_LEN;
    bool shared_receives = false;
    bool connected = true;
    uint32_t depth = 64;
    uint32_t max_sge = 4;
    ibv_comp_channel* channel = nullptr;
    // Seconds, and no limit on waiting for a receive: an emulated guest must never look like a dead peer.
    uint8_t timeout = 20;
    uint8_t retry_cnt = 7;
    uint8_t rnr_retry = 7;
    // Unless 0, the peer is named by this LID and has no GID, as on InfiniBand.
    uint16_t lid = 0;
};

class CompletionQueue {
public:
    CompletionQueue(ibv_context* context, const LinkOptions& options);

    // One call of ibv_poll_cq, or one start_poll batch, that takes up to `room` completions.
    // `certain` of them are known to be there already.
    int poll(int room, int certain = 0) const;
    // Polls until `count` completions have come.
    void await(int count, int room = 16, bool all_there = false) const;

    ibv_cq* cq = nullptr;
    ibv_cq_ex* extended = nullptr;

private:
    int poll_batch(int room, int certain) const;

    bool has_length_;
};

// Nothing is destroyed unless close() is called, since leaving objects open is part of the work.
struct Link {
    static constexpr uint32_t buffer_size = 64 * 1024;
    static constexpr uint32_t max_inline = 64;
    static constexpr uint32_t qkey = 0x11111111;

    explicit Link(ibv_context* device, const LinkOptions& wanted = {});
    void close();

    ibv_sge piece(uint32_t length, uint32_t offset = 0) const;
    // A signalled request with its remote side filled in.
    ibv_send_wr request(ibv_wr_opcode opcode, ibv_sge* pieces, int count) const;

    ibv_context* context;
    LinkOptions options;
    std::vector<uint64_t> buffer;
    ibv_pd* pd;
    ibv_mr* mr;
    CompletionQueue sends;
    CompletionQueue receives;
    ibv_srq* srq = nullptr;
    ibv_ah* ah = nullptr;
    // As the provider rounded it.
    uint32_t send_depth = 0;
    ibv_qp* sender = nullptr;
    ibv_qp* receiver = nullptr;
};

// Takes a QP from RESET as far as `goal`.
void bring_up(ibv_qp* qp, uint32_t peer, const ibv_ah_attr& address, const LinkOptions& options,
              ibv_qp_state goal = IBV_QPS_RTS);
void set_state(ibv_qp* qp, ibv_qp_state state);

template <typename Request>
Request* chain(std::vector<Request>& requests) {
    for (size_t i = 1; i < requests.size(); ++i) requests[i - 1].next = &requests[i];
    return requests.data();
}
