#include "loader/session/process_state.h"

namespace verbstat {

ProcessState::ProcessState() {
    sigset_t wanted;
    sigemptyset(&wanted);
    sigaddset(&wanted, SIGCHLD);
    // A shell starts a background job with SIGINT ignored, and scripts still use it to ask for the total.
    sigaddset(&wanted, SIGINT);
    sigaddset(&wanted, SIGTERM);
    struct sigaction on_hangup {};
    sigaction(SIGHUP, nullptr, &on_hangup);
    if (on_hangup.sa_handler != SIG_IGN) sigaddset(&wanted, SIGHUP);
    signals_ = Fd::from(signalfd(-1, &wanted, SFD_NONBLOCK | SFD_CLOEXEC), "watch for signals");
    sigprocmask(SIG_BLOCK, &wanted, &mask_);

    // With SIGCHLD ignored, the command's exit status would be thrown away.
    struct sigaction action {};
    action.sa_handler = SIG_DFL;
    sigaction(SIGCHLD, &action, &on_child_);
    action.sa_handler = SIG_IGN;
    sigaction(SIGPIPE, &action, &on_pipe_);
    // A limit on file size is then an error like a full disk.
    sigaction(SIGXFSZ, &action, &on_large_file_);

    // Each probe and each observed process takes descriptors. libbpf may raise the other limit.
    getrlimit(RLIMIT_MEMLOCK, &locked_memory_);
    getrlimit(RLIMIT_NOFILE, &files_);
    const rlimit raised{files_.rlim_max, files_.rlim_max};
    setrlimit(RLIMIT_NOFILE, &raised);
    Fd::ran_out = 0;
}

ProcessState::~ProcessState() {
    // A second Ctrl-C during the last report must not replace the exit status.
    while (next_signal()) {
    }
    restore();
}

void ProcessState::restore() const {
    setrlimit(RLIMIT_NOFILE, &files_);
    setrlimit(RLIMIT_MEMLOCK, &locked_memory_);
    sigaction(SIGXFSZ, &on_large_file_, nullptr);
    sigaction(SIGPIPE, &on_pipe_, nullptr);
    sigaction(SIGCHLD, &on_child_, nullptr);
    sigprocmask(SIG_SETMASK, &mask_, nullptr);
}

std::optional<signalfd_siginfo> ProcessState::next_signal() {
    signalfd_siginfo signal{};
    return read(signals_.get(), &signal, sizeof signal) == sizeof signal ? std::optional(signal)
                                                                         : std::nullopt;
}

}  // namespace verbstat
