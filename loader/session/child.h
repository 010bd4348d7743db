// The launched command.
#pragma once

#include <chrono>
#include <functional>
#include <vector>

#include "loader/host/account.h"
#include "loader/session/process_state.h"
#include "loader/sources/preload/environment.h"

namespace verbstat {

Environment present_environment();

struct Launch {
    std::vector<std::string> command;
    Environment variables;  // set on top of the present ones
    std::optional<Account> account;
    std::filesystem::path library;  // that the account must be able to read, if any
    bool output_to_stderr = false;
    std::function<void(pid_t)> before_exec;  // runs in this process, while the new one waits
};

// Returns once the program is running, with the time at which it began. The new process is not tied to this
// one, and runs on if that goes away.
std::chrono::steady_clock::time_point start_command(Launch launch, const ProcessState& state);

}  // namespace verbstat
