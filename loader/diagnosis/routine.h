// The failures that healthy programs have too. They stay in `failures` and `completions`, but are no
// problems.
#pragma once

#include "bpf/facts.h"
#include "loader/diagnosis/device_kind.h"

namespace verbstat {

enum class Verdict { problem, problem_if_exit_fails, routine };

// What is known of one process's failures of one verb with one errno.
struct FailedCalls {
    uint32_t verb = 0;
    uint32_t error = 0;
    uint64_t count = 0;
    uint64_t retried = 0;         // with success
    bool may_be_retried = false;  // the source cannot tell, but the verb has also succeeded
};

Verdict judge_calls(const FailedCalls& calls);

// For completions with this status that no other error on the QP accounts for. `qp` may be null.
Verdict judge_completions(uint32_t status, const DeviceKind& device, const vs_qp_facts* qp,
                          bool has_disconnected);

}  // namespace verbstat
