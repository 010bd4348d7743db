// The objects that the program holds. Everything here needs the lock.
#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <cstdint>

#include "bpf/cells.h"

namespace verbstat::preload {

struct Context;

struct Object {
    void* address;
    Context* context;
    vs_object type;
    bool dying;  // its destroy is under way, and the address may already be another's
    uint64_t bytes;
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
Object* track(void* address, vs_object type, Context& context, uint64_t bytes = 0);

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
