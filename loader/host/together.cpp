#include "loader/host/together.h"

#include <algorithm>
#include <atomic>
#include <system_error>
#include <thread>
#include <vector>

namespace verbstat {

void for_each_together(size_t count, size_t most_threads, const std::function<void(size_t)>& work) {
    std::atomic<size_t> next = 0;
    const auto take_turns = [&] {
        for (size_t i = next++; i < count; i = next++) work(i);
    };
    std::vector<std::jthread> threads;
    try {
        while (threads.size() + 1 < std::min(most_threads, count)) threads.emplace_back(take_turns);
    } catch (const std::system_error&) {
        // Fewer threads only take longer.
    }
    take_turns();
}

}  // namespace verbstat
