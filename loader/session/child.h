// The launched command.
#pragma once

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

// It is not tied to this object or this process, and runs on if either goes away.
class Child {
public:
    // Returns once the program is running.
    Child(Launch launch, const ProcessState& state);

    void signal(int number) const;
    // Its exit status as a shell gives it, once it has ended.
    std::optional<int> status();

private:
    pid_t pid_;
    std::optional<int> status_;
};

}  // namespace verbstat
