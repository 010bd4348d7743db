// The sockets on which preloaded processes hand over their segments.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "loader/host/fd.h"

namespace verbstat {

struct Announcement {
    uint32_t pid;  // this and the user are from the kernel, not from the sender
    uid_t user;
    Fd segment;  // none if the process could not make one, or it could not be received
};

class Listener {
public:
    // For a command that we launch.
    Listener();
    // For anyone, with a socket file in this folder.
    explicit Listener(const std::filesystem::path& folder);
    Listener(const Listener&) = delete;
    Listener& operator=(const Listener&) = delete;
    ~Listener();

    // The entries for the variable that tells the library where to announce.
    [[nodiscard]] const std::string& addresses() const { return addresses_; }
    // Readable when `collect` has work.
    [[nodiscard]] int fd() const { return events_.get(); }
    // Never waits.
    std::vector<Announcement> collect();

private:
    bool listen_on(const std::string& address, int backlog);
    void listen_on_unlinked_path();
    void accept_all(int socket, std::vector<Announcement>& found);
    // False while the message has not arrived.
    bool receive(const Fd& connection, std::vector<Announcement>& found);
    void watch(const Fd& socket);

    std::string token_;
    std::string addresses_;
    std::filesystem::path file_;
    Fd events_;
    Fd path_;
    Fd spare_;
    std::vector<Fd> sockets_;
    std::vector<Fd> waiting_;
};

}  // namespace verbstat
