#include "loader/sources/preload/listener.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <array>
#include <cstdlib>
#include <cstring>
#include <random>

#include "loader/preload/layout.h"

namespace verbstat {
namespace {

// Anyone may connect, so connections that stay silent must not use up our descriptors.
constexpr size_t kMostWaiting = 512;

std::string random_word() {
    std::random_device random;
    return fmt::format("{:08x}{:08x}{:08x}", random(), random(), random());
}

Fd open_spare() { return Fd(open("/", O_PATH | O_CLOEXEC)); }

}  // namespace

// The socket's name is public, so it is the token, which only the command inherits, that admits a sender.
Listener::Listener()
    : token_(random_word()),
      events_(Fd::from(epoll_create1(EPOLL_CLOEXEC), "make an epoll set")),
      spare_(open_spare()) {
    const std::string name = "@verbstat-" + random_word();
    if (!listen_on(name, SOMAXCONN)) throw Error(describe_errno("listen for the command's counters", errno));
    addresses_ = token_ + ":" + name;
    listen_on_unlinked_path();
}

Listener::Listener(const std::filesystem::path& folder)
    : token_(VS_COLLECTOR_TOKEN),
      file_(folder / (VS_COLLECTOR_PREFIX + random_word())),
      events_(Fd::from(epoll_create1(EPOLL_CLOEXEC), "make an epoll set")),
      spare_(open_spare()) {
    // Descriptors on their way count against the sending user's limit, which a stopped collector must not use
    // up.
    constexpr int kBacklog = 256;
    // It gets its name only once it works, or another collector would clear it away.
    const std::string unfinished = folder / ("." + file_.filename().string());
    if (listen_on(unfinished, kBacklog) && chmod(unfinished.c_str(), 0666) == 0 &&
        rename(unfinished.c_str(), file_.c_str()) == 0)
        return;
    const int error = errno;
    unlink(unfinished.c_str());
    throw Error(describe_errno("listen in " + folder.string(), error));
}

Listener::~Listener() {
    if (!file_.empty()) unlink(file_.c_str());
}

bool Listener::listen_on(const std::string& address, int backlog) {
    sockaddr_un name{};
    errno = ENAMETOOLONG;
    if (address.size() >= sizeof name.sun_path) return false;
    name.sun_family = AF_UNIX;
    address.copy(name.sun_path, sizeof name.sun_path - 1);
    if (address[0] == '@') name.sun_path[0] = '\0';
    Fd listener(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    if (bind(listener.get(), reinterpret_cast<sockaddr*>(&name),
             offsetof(sockaddr_un, sun_path) + address.size()) != 0 ||
        listen(listener.get(), backlog) != 0)
        return false;
    watch(listener);
    sockets_.push_back(std::move(listener));
    return true;
}

// An abstract name exists in one network namespace only, and a file would outlive a killed verbstat. A
// socket file that is held open and unlinked can still be reached, through /proc.
void Listener::listen_on_unlinked_path() {
    const std::string path = "/dev/shm/verbstat-" + random_word();
    if (!listen_on(path, SOMAXCONN)) return;
    path_ = Fd(open(path.c_str(), O_PATH | O_NOFOLLOW | O_CLOEXEC));
    unlink(path.c_str());
    if (path_) addresses_ += fmt::format(",{}:/proc/{}/fd/{}", token_, getpid(), path_.get());
}

void Listener::watch(const Fd& socket) {
    epoll_event event{EPOLLIN, {}};
    epoll_ctl(events_.get(), EPOLL_CTL_ADD, socket.get(), &event);
}

std::vector<Announcement> Listener::collect() {
    std::vector<Announcement> found;
    std::erase_if(waiting_, [&](const Fd& connection) { return receive(connection, found); });
    for (const Fd& socket : sockets_) accept_all(socket.get(), found);
    return found;
}

void Listener::accept_all(int socket, std::vector<Announcement>& found) {
    for (int turn = 0; turn < 2 * SOMAXCONN; ++turn) {
        // With no descriptor left, a connection could not even be turned away, and its loss go unreported.
        spare_.reset();
        Fd connection(accept4(socket, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
        spare_ = open_spare();
        if (!connection) return;
        if (receive(connection, found)) continue;
        if (waiting_.size() == kMostWaiting) waiting_.erase(waiting_.begin());
        watch(connection);
        waiting_.push_back(std::move(connection));
    }
}

bool Listener::receive(const Fd& connection, std::vector<Announcement>& found) {
    std::array<char, 64> text{};
    iovec buffer{text.data(), text.size()};
    alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
    msghdr message{};
    message.msg_iov = &buffer;
    message.msg_iovlen = 1;
    message.msg_control = control.data();
    const auto take = [&] {
        message.msg_controllen = CMSG_LEN(sizeof(int));  // room for exactly one descriptor
        return recvmsg(connection.get(), &message, MSG_CMSG_CLOEXEC);
    };
    ssize_t length = take();
    // The kernel looks for a message and then for a hang-up. If the sender does both in between, it reports
    // the end with the message still waiting.
    if (length == 0) length = take();
    if (length < 0) return errno != EAGAIN;

    int descriptor = -1;
    if (const cmsghdr* header = CMSG_FIRSTHDR(&message); header != nullptr && header->cmsg_type == SCM_RIGHTS)
        std::memcpy(&descriptor, CMSG_DATA(header), sizeof descriptor);
    Fd segment(descriptor);
    ucred peer{};
    socklen_t size = sizeof peer;
    getsockopt(connection.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size);
    if (std::string_view(text.data(), length) == token_)
        found.push_back({static_cast<uint32_t>(peer.pid), peer.uid, std::move(segment)});
    return true;
}

}  // namespace verbstat
