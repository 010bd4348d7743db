// Runs one child process and collects what it prints.
#pragma once

#include <sys/types.h>

#include <functional>
#include <string>
#include <vector>

namespace bench {

// Returns the command's stdout and stderr together, or throws if it fails. `prepare` runs while the command
// exists but its stdin is still open, so a command that waits for the end of its input has not yet begun.
std::string capture(std::vector<std::string> command, const std::function<void(pid_t)>& prepare = {});

}  // namespace bench
