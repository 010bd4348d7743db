// Sleeping until there is input.
#pragma once

#include <poll.h>

#include <algorithm>
#include <chrono>
#include <vector>

namespace verbstat {

// Returns those that are readable or closed; none at the deadline, or after a signal's handler has run.
inline std::vector<int> wait_for_input(const std::vector<int>& descriptors,
                                       std::chrono::steady_clock::time_point deadline) {
    std::vector<pollfd> polled;
    polled.reserve(descriptors.size());
    for (const int fd : descriptors) polled.push_back({fd, POLLIN, 0});
    const auto left = std::chrono::nanoseconds(deadline - std::chrono::steady_clock::now());
    const int64_t ns = std::max<int64_t>(left.count(), 0);
    const timespec timeout{ns / 1'000'000'000, ns % 1'000'000'000};
    ppoll(polled.data(), polled.size(), &timeout, nullptr);
    std::vector<int> readable;
    for (const pollfd& entry : polled) {
        if (entry.revents != 0) readable.push_back(entry.fd);
    }
    return readable;
}

}  // namespace verbstat
