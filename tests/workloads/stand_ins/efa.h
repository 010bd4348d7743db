// A function of libefa that is newer than Debian 12's headers. The stand-in takes each queue to be a number.
#pragma once

#include <infiniband/verbs.h>

extern "C" int efadv_query_qp_wqs(ibv_qp* qp, uint32_t* send_queue, uint32_t* receive_queue, uint32_t size);
