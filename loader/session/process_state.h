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
    // With a command, every signal is held for `next_signal`. Without one, only those that end a run are, and
    // those that a scheduler sends to all of a job's processes are discarded.
    explicit ProcessState(bool has_command = false);
    ProcessState(const ProcessState&) = delete;
    ProcessState& operator=(const ProcessState&) = delete;
    ~ProcessState();

    // Safe between fork and exec.
    void restore() const;

    // Readable when a signal may be waiting.
    [[nodiscard]] int fd() const { return signals_.get(); }
    std::optional<signalfd_siginfo> next_signal();

private:
    sigset_t wanted_{};
    sigset_t mask_{};
    struct sigaction on_child_ {};
    struct sigaction on_pipe_ {};
    struct sigaction on_large_file_ {};
    rlimit files_{};
    rlimit locked_memory_{};
    Fd signals_;
};

bool is_ignored(int signal);

// Ends this process as that signal would, but without a core file. Returns only if it is PID 1, which cannot.
void end_by_signal(int number);

}  // namespace verbstat
