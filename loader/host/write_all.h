// Writing the whole of a text.
#pragma once

#include <poll.h>
#include <unistd.h>

#include <cerrno>
#include <string_view>

namespace verbstat {

// Returns 0 or an errno, which is EPIPE if the reader has gone away.
inline int write_all(int descriptor, std::string_view text) {
    while (!text.empty()) {
        const ssize_t done = write(descriptor, text.data(), text.size());
        if (done >= 0) {
            text.remove_prefix(done);
        } else if (errno == EAGAIN) {
            // The command shares the descriptor, and may have made it non-blocking.
            pollfd writable{descriptor, POLLOUT, 0};
            poll(&writable, 1, -1);
        } else if (errno != EINTR) {
            return errno;
        }
    }
    return 0;
}

}  // namespace verbstat
