// The user that a command runs as.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

namespace verbstat {

struct Account {
    std::string name;
    std::string home;
    uid_t uid = 0;
    gid_t gid = 0;
    std::vector<gid_t> groups;
};

// The account to change to: the one asked for by name or number, or else whoever called sudo.
// Nothing if there is no change to make.
std::optional<Account> choose_account(const std::string& asked);

}  // namespace verbstat
