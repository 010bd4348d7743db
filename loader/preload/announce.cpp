#include "loader/preload/announce.h"

#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <array>
#include <cstddef>

#include <cstring>
#include <string_view>

#include "loader/preload/layout.h"
#include "loader/preload/system.h"

namespace verbstat::preload {
namespace {

std::array<char, 2048> sockets;

// At load time, because the program may clear its environment ahead of its first verb.
[[gnu::constructor]] void remember_sockets(int /*count*/, char** /*arguments*/, char** environment) {
    if (sockets[0] != '\0') return;
    const volatile char* text = early_variable(environment, VS_SOCKETS_VARIABLE "=");
    for (size_t i = 0; text != nullptr && i + 1 < sockets.size() && text[i] != '\0'; ++i)
        sockets[i] = text[i];
}

std::string_view take_until(std::string_view& text, char separator) {
    const size_t length = std::min(text.find(separator), text.size());
    const std::string_view taken(text.data(), length);
    text.remove_prefix(std::min(length + 1, text.size()));
    return taken;
}

bool send_to(std::string_view name, std::string_view token, int segment) {
    sockaddr_un address{};
    address.sun_family = AF_UNIX;
    if (name.empty() || name.size() >= sizeof address.sun_path) return false;
    std::memcpy(address.sun_path, name.data(), name.size());
    if (name[0] == '@') address.sun_path[0] = '\0';

    iovec text{const_cast<char*>(token.data()), token.size()};
    alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof segment)> control{};
    msghdr message{};
    message.msg_iov = &text;
    message.msg_iovlen = 1;
    if (segment >= 0) {
        message.msg_control = control.data();
        message.msg_controllen = control.size();
        cmsghdr* header = CMSG_FIRSTHDR(&message);
        header->cmsg_len = CMSG_LEN(sizeof segment);
        header->cmsg_level = SOL_SOCKET;
        header->cmsg_type = SCM_RIGHTS;
        std::memcpy(CMSG_DATA(header), &segment, sizeof segment);
    }

    const long socket = raw(SYS_socket, AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (socket < 0) return false;
    const bool sent =
        raw(SYS_connect, socket, &address, offsetof(sockaddr_un, sun_path) + name.size()) == 0 &&
        raw(SYS_sendmsg, socket, &message, MSG_NOSIGNAL) >= 0;
    raw(SYS_close, socket);
    return sent;
}

}  // namespace

void announce(int segment) {
    remember_sockets(0, nullptr, environ);
    std::string_view reached;
    for (std::string_view rest(sockets.data()); !rest.empty();) {
        std::string_view address = take_until(rest, ',');
        const std::string_view token = take_until(address, ':');
        if (token != reached && send_to(address, token, segment)) reached = token;
    }
}

}  // namespace verbstat::preload
