// Putting the counting functions in place of a provider's. All but the last need the lock.
#pragma once

#include "loader/preload/contexts.h"
#include "loader/preload/objects.h"

namespace verbstat::preload {

void wrap_classic_data_path(Context& context);
void wrap_inline_verbs(Context& context);
void wrap_work_queue(Object& wq);
void wrap_extended_cq(Object& cq);

// `mlx5_qp` is the QP's mlx5dv_qp_ex, and `flags` the builders that it was made with.
void wrap_mlx5_builders(Object& qp, void* mlx5_qp, uint64_t flags);

// May be repeated, to take back the slots that the provider has rewritten.
void wrap_extended_qp(Object& qp);
bool is_wrapped(const ibv_qp_ex& qp);

}  // namespace verbstat::preload
