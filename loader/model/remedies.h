// Advice that more than one message gives.
#pragma once

namespace verbstat::remedy {

constexpr const char* kUseRoot = "run verbstat with sudo, or in a privileged container";
constexpr const char* kAddDevice =
    "load its driver, or make a software one with `rdma link add rxe0 type rxe netdev NETDEV`";
constexpr const char* kLoadUverbs = "run `modprobe ib_uverbs`";
constexpr const char* kMountTracefs = "tracepoints need root, and tracefs mounted on /sys/kernel/tracing";

}  // namespace verbstat::remedy
