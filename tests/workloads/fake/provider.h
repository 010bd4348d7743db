// A stand-in for libibverbs and its provider, for what the NIC model cannot give:
//
//   - the ABI of version 1.0, and a success for every verb, including those that the model lacks;
//   - a verbs_context as short as an old library's, and functions that differ between devices, QPs and CQs;
//   - ENOMEM that memlock does not cause, an errno that nothing else touches, and messages of any size;
//   - verbs that need no system call, no dlopen and no preloaded library.
//
// There are two devices. fake0 has every op. fake1 lacks some, and has an inaccessible page where the rest of
// its verbs_context would be. An object's functions abort if they are handed another's. Requests complete
// during the post, so a SEND must find a receive.
#pragma once

#include <infiniband/verbs.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <vector>

#include "fake/limits.h"

namespace fake {

constexpr int variants = 3;
constexpr uint32_t good_rkey = 0x1234;

inline void insist(bool condition, const char* complaint) {
    if (condition) return;
    std::fprintf(stderr, "fake provider: %s\n", complaint);
    std::abort();
}

inline std::nullptr_t fail(int error) {
    errno = error;
    return nullptr;
}

int device_number(const ibv_context* context);

template <int device>
void check_device(const ibv_context* context) {
    insist(device_number(context) == device, "a call reached another device's function");
}

template <typename T>
T* make(ibv_context* context) {
    auto* object = new T{};
    object->context = context;
    return object;
}

// Each of these begins with the public structure, so a pointer to one is a pointer to the other.
template <typename Private, typename Public>
Private& inside(Public* object) {
    return *reinterpret_cast<Private*>(object);
}

struct Pd {
    ibv_pd pd;
    int users;
};

struct Channel {
    ibv_comp_channel channel;
    ibv_cq* armed;
};

struct Cq {
    ibv_cq_ex cq;
    int variant;
    bool in_batch;
    ibv_wc current;
    std::deque<ibv_wc> entries;
};

struct ReceiveQueue {
    int post(ibv_recv_wr* chain, ibv_recv_wr** bad);

    uint32_t max_sge;
    uint32_t waiting;
};

struct Srq {
    ibv_srq srq;
    ReceiveQueue receives;
};

struct Request {
    ibv_wr_opcode opcode;
    bool signalled;
    uint32_t length;
    uint32_t rkey;
    uint32_t destination;
};

struct Qp {
    ibv_qp_ex qp;
    int variant;
    bool extended;
    bool failed;
    uint32_t max_sge;
    uint32_t peer;
    ReceiveQueue receives;
    bool in_batch;
    int batch_error;
    std::vector<Request> batch;
};

inline bool is_ready(const Qp& qp) { return qp.qp.qp_base.state == IBV_QPS_RTS; }

// queue_pair.cpp
void execute(Qp& qp, const Request& request);
void set_queue_pair_ops(verbs_context& context);

// batch.cpp
void set_batch_ops(Qp& qp, uint64_t wanted);
void swap_wr_complete(Qp& qp);

// completion_queue.cpp
void complete(ibv_cq* cq, const Qp& qp, ibv_wc_status status, ibv_wc_opcode opcode, uint32_t length);
void set_completion_queue_ops(verbs_context& context);

// optional_ops.cpp
void set_optional_ops(verbs_context& context);

// control.cpp
ibv_srq* create_srq(ibv_pd* pd, const ibv_srq_attr& attributes);

}  // namespace fake
