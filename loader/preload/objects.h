// The objects that the program holds. Everything here needs the lock.
#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <cstdint>

#include "bpf/facts.h"

namespace verbstat::preload {

struct Context;

struct Destination;

// A request that is being timed to its completion. Posters and pollers share it, and a race costs a sample.
struct Flight {
    uint32_t qp;  // as a key's field; 0 while none is being timed
    uint32_t opcode;
    uint64_t wr_id;
    uint64_t start_ns;
    uint64_t ahead;  // completions of that QP to let pass, since they may have the same wr_id
};

struct Object {
    Flight flight;  // of a CQ
    void* address;
    Context* context;
    vs_object type;
    bool dying;  // its destroy is under way, and the address may already be another's
    uint64_t bytes;
    Destination* destination;  // of an address handle
    vs_qp_facts* facts;        // of a QP
    uint32_t users;            // the Queues that have been opened to post to a QP or to poll a CQ
    int send_sges, recv_sges;  // the longest scatter lists that a queue takes, where known
    // The creating thread's cells, which other threads may write since they are only touched under the lock.
    vs_cell *destroyed, *reaped, *resized;
    // For an extended QP or CQ: the flags it was made with, and the provider's functions by slot.
    uint64_t flags;
    using Originals = std::array<void*, 32>;
    Originals* originals;
};

Object* find_object(const void* address);

// Counts a new object. If a verb made it by calling another, that one has counted it already.
Object* track(void* address, vs_object type, Context& context, uint64_t bytes = 0, uint32_t caller = 0);

// Counts the handle's destination, if it is the first to go there.
void set_destination(Object& handle, const vs_address& address);

// As `track`, for an object whose creation may not have been seen because a vendor's own call made it.
Object* adopt(void* address, vs_object type, Context& context);

// Makes room for the provider's functions, or declares the loss.
bool has_originals(Object& object);

void resize(Object& object, uint64_t bytes);

void begin_destroy(Object& object);
void end_destroy(Object& object, bool destroyed);

// Closing a context destroys what was left open in it.
void reap_objects(const Context& context);

}  // namespace verbstat::preload
