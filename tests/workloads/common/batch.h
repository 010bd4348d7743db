// Posts a chain of classic requests through the ibv_wr_* API instead.
#pragma once

#include <infiniband/verbs.h>

enum class Ending { complete, abort };

// Returns wr_complete's result. A batch is accepted whole or not at all.
int post_batch(ibv_qp* qp, const ibv_send_wr* chain, Ending ending = Ending::complete);
