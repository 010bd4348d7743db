#include "loader/preload/announce.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/auxv.h>
#include <sys/socket.h>
#include <sys/stat.h>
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
std::array<char, sizeof(sockaddr_un::sun_path)> run_folder;

void remember(char** environment, const char* prefix, char* value, size_t size) {
    const volatile char* text = value[0] == '\0' ? early_variable(environment, prefix) : nullptr;
    for (size_t i = 0; text != nullptr && i + 1 < size && text[i] != '\0'; ++i) value[i] = text[i];
}

// At load time, because the program may clear its environment ahead of its first verb.
[[gnu::constructor]] void remember_sockets(int /*count*/, char** /*arguments*/, char** environment) {
    remember(environment, VS_SOCKETS_VARIABLE "=", sockets.data(), sockets.size());
    remember(environment, VS_RUN_FOLDER_VARIABLE "=", run_folder.data(), run_folder.size());
}

// No other user gets our counts. Inside a user namespace root has no number, but the folder is still its own.
bool is_trusted(long socket, const struct stat& folder) {
    ucred peer{};
    socklen_t size = sizeof peer;
    if (raw(SYS_getsockopt, socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) return false;
    return peer.uid == 0 || peer.uid == raw(SYS_geteuid) ||
           (peer.uid == folder.st_uid && (folder.st_mode & (S_IWGRP | S_IWOTH)) == 0);
}

std::string_view take_until(std::string_view& text, char separator) {
    const size_t length = std::min(text.find(separator), text.size());
    const std::string_view taken(text.data(), length);
    text.remove_prefix(std::min(length + 1, text.size()));
    return taken;
}

bool send_to(std::string_view name, std::string_view token, int segment,
             const struct stat* folder = nullptr) {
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
        (folder == nullptr || is_trusted(socket, *folder)) &&
        raw(SYS_sendmsg, socket, &message, MSG_NOSIGNAL) >= 0;
    raw(SYS_close, socket);
    return sent;
}

// One read of the folder is enough for dozens of collectors, and bounds the work.
void tell_collectors(int segment) {
    const std::string_view path = run_folder[0] != '\0' ? run_folder.data() : VS_RUN_FOLDER;
    const long folder = raw(SYS_openat, AT_FDCWD, path.data(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0) return;
    struct stat status {};
    alignas(dirent64) static std::array<char, 4096> entries;  // a thread's stack may be small
    const long bytes = raw(SYS_fstat, folder, &status) == 0
                           ? raw(SYS_getdents64, folder, entries.data(), entries.size())
                           : 0;
    raw(SYS_close, folder);
    for (long offset = 0; offset < bytes;) {
        const auto* entry = reinterpret_cast<const dirent64*>(&entries[offset]);
        offset += entry->d_reclen;
        const std::string_view name = entry->d_name;
        std::array<char, sizeof(sockaddr_un::sun_path)> address{};
        if (!name.starts_with(VS_COLLECTOR_PREFIX) || path.size() + name.size() + 2 > address.size())
            continue;
        std::memcpy(address.data(), path.data(), path.size());
        address[path.size()] = '/';
        std::memcpy(&address[path.size() + 1], name.data(), name.size());
        send_to(address.data(), VS_COLLECTOR_TOKEN, segment, &status);
    }
}

}  // namespace

void announce(int segment) {
    remember_sockets(0, nullptr, environ);
    // A set-user-ID program's environment is its caller's.
    if (getauxval(AT_SECURE) != 0) sockets[0] = run_folder[0] = '\0';
    std::string_view reached;
    for (std::string_view rest(sockets.data()); !rest.empty();) {
        std::string_view address = take_until(rest, ',');
        const std::string_view token = take_until(address, ':');
        if (token != reached && send_to(address, token, segment)) reached = token;
    }
    tell_collectors(segment);
}

}  // namespace verbstat::preload
