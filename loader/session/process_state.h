// The signal and limit settings that a session needs, and the originals that its command must get.
#pragma once

#include <sys/resource.h>
#include <sys/signalfd.h>

#include <csignal>
#include <optional>

#include "loader/host/fd.h"

namespace verbstat {

class ProcessState {
public:
    ProcessState();
    ProcessState(const ProcessState&) = delete;
    ProcessState& operator=(const ProcessState&) = delete;
    ~ProcessState();

    // Safe between fork and exec.
    void restore() const;

    // Readable when SIGCHLD, or a signal to stop, is waiting.
    [[nodiscard]] int fd() const { return signals_.get(); }
    std::optional<signalfd_siginfo> next_signal();

private:
    sigset_t mask_{};
    struct sigaction on_child_ {};
    struct sigaction on_pipe_ {};
    struct sigaction on_large_file_ {};
    rlimit files_{};
    rlimit locked_memory_{};
    Fd signals_;
};

}  // namespace verbstat
