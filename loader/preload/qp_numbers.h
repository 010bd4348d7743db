// What the library keeps for each QP number of a device: its record in the segment, and its cells.
//
// These outlast the QP for a while, so that a reader sees how it ended. They then pass to a new QP, so that
// memory follows the live QPs.
#pragma once

#include "loader/preload/cells.h"

namespace verbstat::preload {

struct QpNumber {
    uint64_t key;
    Object* qp;          // null once it is destroyed, or if only completions have named it
    vs_qp_facts* facts;  // null if there was no room
    // While the QP lives these only grow, so any thread may walk them without the lock.
    CellLink* send_completions;
    CellLink* other_cells;
    uint64_t never_completed;  // signalled requests that a reset, or an earlier QP of this number, left
    QpNumber* next;            // among the destroyed, or the spare
    uint32_t forks;            // the fork_count of the process whose record and cells these are
    bool is_destroyed;
    bool is_closing;      // the program has asked for the error state, so flushes are no surprise
    bool was_used_again;  // since it was listed
    bool is_listed;       // among the destroyed, which it may no longer be

    void take(CellLink& link);
    // Of all threads.
    [[nodiscard]] uint64_t signaled_requests() const;
    [[nodiscard]] uint64_t completed_requests() const;
    // At a reset, or for a new QP. It needs the lock, and says whether the number had counted anything.
    bool write_off_outstanding();
};

// For flushes that do not name their QP.
inline bool has_closed_a_qp;

// These need the lock. The first is for the device and the QP of a cell's key.
QpNumber* find_qp_number(uint64_t key, bool may_add);
// Sets the QP's `number` and `facts`, or leaves them null for want of room.
void open_qp_number(Object& qp);
void close_qp_number(Object& qp);

}  // namespace verbstat::preload
