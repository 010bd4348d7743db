// The ways to observe the child. Each throws unless its counts equal the child's, since an observer that
// misses calls would look cheap.
#pragma once

#include <array>
#include <optional>
#include <string>

namespace bench {

inline constexpr std::array kCalls{"post, one 64-byte RDMA_WRITE", "poll, empty", "poll, one completion"};

// Nanoseconds for each of kCalls.
using Times = std::array<double, kCalls.size()>;

Times run_bare();
Times run_wrapper();
Times run_verbstat();
Times run_uprobe_pair();

// Why this user or kernel cannot run the uprobe pair, if so.
std::optional<std::string> uprobe_obstacle();

}  // namespace bench
