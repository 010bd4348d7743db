#include "loader/session/session.h"

#include <algorithm>

#include "loader/host/machine.h"
#include "loader/host/wait.h"
#include "loader/session/observer.h"
#include "loader/session/schedule.h"

namespace verbstat {
namespace {

using Clock = std::chrono::steady_clock;
constexpr Clock::time_point kNever = Clock::time_point::max();

// After Ctrl-C, a command that ends this soon has its clean-up in the total.
constexpr std::chrono::milliseconds kInterruptGrace{250};

class Session {
public:
    Session(const SessionOptions& options, const Sink& sink)
        : options_(options),
          sink_(sink),
          account_(options.command.empty() ? std::nullopt : choose_account(options.user)),
          observer_(options) {}

    Outcome run(const OnStart& on_start, const OnFailure& on_failure) {
        run_ = observer_->describe_run();
        if (on_start) on_start(run_);
        epoch_ = std::chrono::system_clock::now();
        begin_ = start_ = last_report_ = Clock::now();
        if (!options_.command.empty()) launch();
        Outcome outcome;
        try {
            if (options_.delay.count() != 0) skip_warm_up();
            count();
            outcome.complete = report_total();
        } catch (const std::exception& error) {
            if (!on_failure) throw;
            on_failure(error.what());
            observer_.reset();
            outcome = {.complete = false, .failed = true};
        }
        outcome.status = wait_for_command();
        return outcome;
    }

private:
    void launch() {
        Launch launch{options_.command, {}, account_, {}, options_.command_output_to_stderr};
        observer_->prepare(launch);
        child_.emplace(std::move(launch), state_);
    }

    void skip_warm_up() {
        wait_until(begin_ + options_.delay);
        baseline_ = observer_->snapshot();
        observer_->end_warm_up();
        start_ = last_report_ = Clock::now();
    }

    void count() {
        Schedule schedule(start_, options_.interval, options_.duration);
        while (wait_until(schedule.due()) && !schedule.is_last() && read_) {
            report_interval(since_start(), Clock::now());
            schedule.advance();
        }
    }

    Snapshot since_start() {
        Snapshot snapshot = observer_->snapshot();
        snapshot.series = difference(snapshot.series, baseline_.series);
        snapshot.errors = difference(std::move(snapshot.errors), baseline_.errors);
        return snapshot;
    }

    void report_interval(const Snapshot& snapshot, Clock::time_point now) {
        emit({differ_.advance(snapshot.series), snapshot.health,
              difference(snapshot.errors, reported_errors_)},
             Report::interval, last_report_, now);
        reported_errors_ = snapshot.errors;
        last_report_ = now;
    }

    bool report_total() {
        const Clock::time_point now = Clock::now();
        observer_->stop();
        const Snapshot total = since_start();
        if (options_.interval) report_interval(total, now);
        emit(total, Report::total, start_, now);
        observer_.reset();
        return total.health.complete();
    }

    void emit(Snapshot snapshot, Report::Type type, Clock::time_point from, Clock::time_point to) {
        observer_->name_devices(snapshot);
        read_ = read_ && sink_({std::move(snapshot), type, run_, host_name(), job_rank(), options_.command,
                                epoch_ + (from - begin_), to - from});
    }

    int wait_for_command() {
        if (!child_) return 0;
        end_at_ = kNever;
        wait_until(kNever);
        return child_->status().value_or(128 + abandoned_by_);
    }

    // False if the run ended first.
    bool wait_until(Clock::time_point deadline) {
        // Signals are looked for even if the deadline has passed, as it has when reports take longer than -I.
        for (bool attended = false; abandoned_by_ == 0 && !(child_ && child_->status()); attended = true) {
            const Clock::time_point now = Clock::now();
            if (now >= forward_at_) {
                child_->signal(SIGINT);
                forward_at_ = kNever;
            }
            if (now >= end_at_ || (observer_ && observer_->targets_have_ended())) return false;
            if (now >= deadline && attended) return true;
            sleep_until(
                std::min({deadline, end_at_, forward_at_, observer_ ? observer_->next_attention() : kNever}));
            while (const auto signal = state_.next_signal()) handle(*signal);
            if (observer_) observer_->attend();
        }
        return false;
    }

    void sleep_until(Clock::time_point deadline) {
        std::vector<int> descriptors = observer_ ? observer_->descriptors() : std::vector<int>{};
        descriptors.push_back(state_.fd());
        wait_for_input(descriptors, deadline);
    }

    void handle(const signalfd_siginfo& signal) {
        if (signal.ssi_signo == SIGCHLD) return;
        if (signal.ssi_signo != SIGINT || !child_) {
            abandoned_by_ = static_cast<int>(signal.ssi_signo);
            return;
        }
        // The terminal's interrupt has reached the command too. One from kill may have, if it went to the
        // process group, so the command gets time to act on that before it is sent another.
        const bool from_terminal = signal.ssi_code == SI_KERNEL;
        if (!from_terminal) forward_at_ = Clock::now() + kInterruptGrace;
        if (observer_) end_at_ = std::min(end_at_, Clock::now() + (from_terminal ? 1 : 2) * kInterruptGrace);
    }

    const SessionOptions& options_;
    const Sink& sink_;
    std::optional<Account> account_;
    ProcessState state_;
    std::optional<Observer> observer_;
    std::optional<Child> child_;

    Run run_;
    Report::Time epoch_;  // the wall clock at begin_
    Clock::time_point begin_, start_, last_report_;
    Clock::time_point end_at_ = kNever;
    Clock::time_point forward_at_ = kNever;
    int abandoned_by_ = 0;
    bool read_ = true;
    Snapshot baseline_;
    std::vector<Finding> reported_errors_;
    Differ differ_;
};

}  // namespace

Outcome run_session(const SessionOptions& options, const Sink& sink, const OnStart& on_start,
                    const OnFailure& on_failure) {
    return Session(options, sink).run(on_start, on_failure);
}

}  // namespace verbstat
