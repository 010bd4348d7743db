// The sockets on which preloaded processes hand over their segments.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "loader/host/fd.h"

namespace verbstat {

struct Announcement {
    uint32_t pid;  // from the kernel, not from the sender
    Fd segment;    // none if the process could not make one, or it could not be received
};

class Listener {
public:
    Listener();

    // The entries for the variable that tells the library where to announce.
    [[nodiscard]] const std::string& addresses() const { return addresses_; }
    // Readable when `collect` has work.
    [[nodiscard]] int fd() const { return events_.get(); }
    // Never waits.
    std::vector<Announcement> collect();

private:
    bool listen_on(const std::string& address);
    void listen_on_unlinked_path();
    void accept_all(int socket, std::vector<Announcement>& found);
    // False while the message has not arrived.
    bool receive(const Fd& connection, std::vector<Announcement>& found);
    void watch(const Fd& socket);

    std::string token_;
    std::string addresses_;
    Fd events_;
    Fd path_;
    Fd spare_;
    std::vector<Fd> sockets_;
    std::vector<Fd> waiting_;
};

}  // namespace verbstat
