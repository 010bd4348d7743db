#include "loader/session/process_state.h"

#include <sys/prctl.h>

namespace verbstat {
namespace {

sigset_t signals_that_end_a_run() {
    sigset_t signals;
    sigemptyset(&signals);
    // A shell starts a background job with SIGINT ignored, and scripts still use it to ask for the total.
    sigaddset(&signals, SIGINT);
    for (const int number : {SIGTERM, SIGHUP, SIGQUIT}) {
        if (!is_ignored(number)) sigaddset(&signals, number);
    }
    return signals;
}

// They would kill verbstat, unless a program that embeds it has a use for them.
void add_schedulers_signals(sigset_t& signals) {
    const auto add = [&](int number) {
        struct sigaction action {};
        if (sigaction(number, nullptr, &action) == 0 && action.sa_handler == SIG_DFL)
            sigaddset(&signals, number);
    };
    for (const int number :
         {SIGUSR1, SIGUSR2, SIGALRM, SIGVTALRM, SIGPROF, SIGXCPU, SIGIO, SIGPWR, SIGSTKFLT})
        add(number);
    for (int number = SIGRTMIN; number <= SIGRTMAX; ++number) add(number);
}

}  // namespace

ProcessState::ProcessState(bool has_command) : wanted_(signals_that_end_a_run()) {
    if (has_command) sigfillset(&wanted_);
    sigset_t held = wanted_;
    add_schedulers_signals(held);
    signals_ = Fd::from(signalfd(-1, &held, SFD_NONBLOCK | SFD_CLOEXEC), "watch for signals");
    sigprocmask(SIG_BLOCK, &held, &mask_);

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
    for (signalfd_siginfo signal{}; read(signals_.get(), &signal, sizeof signal) == sizeof signal;) {
        if (sigismember(&wanted_, static_cast<int>(signal.ssi_signo)) == 1) return signal;
    }
    return std::nullopt;
}

bool is_ignored(int signal) {
    struct sigaction action {};
    return sigaction(signal, nullptr, &action) == 0 && action.sa_handler == SIG_IGN;
}

void end_by_signal(int number) {
    prctl(PR_SET_DUMPABLE, 0);
    std::signal(number, SIG_DFL);
    sigset_t only;
    sigemptyset(&only);
    sigaddset(&only, number);
    sigprocmask(SIG_UNBLOCK, &only, nullptr);
    raise(number);
}

}  // namespace verbstat
