// `offspring CASE ARGUMENT...`: ways in which a job makes processes.
//
//   burst COUNT        after a line of input, COUNT children at once each allocate one PD
//   serial COUNT       the same, one after another
//   scarce FREE        allocates one PD with that many descriptors free
//   FUNCTION CMD WORD  runs `CMD WORD` through that function of libc, with ONLY=this as its environment
//
// After the first two it prints "done", whether it can still pass a descriptor, and waits for the end of
// input.

#include <fcntl.h>
#include <infiniband/verbs.h>
#include <spawn.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <array>
#include <iostream>
#include <string>

#include "common/require.h"

namespace {

void allocate_pd() {
    ibv_device** list = required(ibv_get_device_list(nullptr), "get_device_list");
    required(ibv_alloc_pd(required(ibv_open_device(list[0]), "open_device")), "alloc_pd");
}

void reap_all() {
    for (int status = 0; wait(&status) > 0;) require(status == 0, "a child");
}

bool can_pass_a_descriptor() {
    std::array<int, 2> ends{};
    require(socketpair(AF_UNIX, SOCK_DGRAM, 0, ends.data()) == 0, "socketpair");
    alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
    msghdr message{.msg_control = control.data(), .msg_controllen = control.size()};
    // The descriptor is 0.
    *CMSG_FIRSTHDR(&message) = {CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
    return sendmsg(ends[0], &message, 0) == 0;
}

void make_children(int count, bool at_once) {
    std::cout << "ready " << getpid() << std::endl;
    std::string line;
    std::getline(std::cin, line);
    std::array<int, 2> gate{};
    require(pipe(gate.data()) == 0, "pipe");
    for (int i = 0; i < count; ++i) {
        const pid_t child = fork();
        require(child >= 0, "fork");
        if (child == 0) {
            close(gate[1]);
            char byte = 0;
            require(!at_once || read(gate[0], &byte, 1) == 0, "waiting at the gate");
            allocate_pd();
            _exit(0);
        }
        if (!at_once) reap_all();
    }
    close(gate[1]);
    reap_all();
    std::cout << "done, and " << (can_pass_a_descriptor() ? "can" : "cannot") << " pass descriptors"
              << std::endl;
    while (std::getline(std::cin, line)) {
    }
}

void allocate_with_free_descriptors(int count) {
    constexpr int kLimit = 32;
    const rlimit limit{kLimit, kLimit};
    require(setrlimit(RLIMIT_NOFILE, &limit) == 0, "setrlimit");
    while (dup(STDERR_FILENO) >= 0) {
    }
    for (int i = 1; i <= count; ++i) close(kLimit - i);
    allocate_pd();
    for (int fd = 0; fd < kLimit; ++fd)
        require((fcntl(fd, F_GETFD) >= 0) == (fd < kLimit - count), "keeping the same descriptors");
}

void run_through(const std::string& function, char** words) {
    std::array<char*, 2> only{const_cast<char*>("ONLY=this"), nullptr};
    const char* program = words[0];
    pid_t child = 0;
    if (function == "execve") execve(program, words, only.data());
    if (function == "syscall") syscall(SYS_execve, program, words, only.data());
    if (function == "execvpe") execvpe(program, words, only.data());
    if (function == "execle") execle(program, program, words[1], nullptr, only.data());
    if (function == "fexecve") fexecve(open(program, O_RDONLY | O_CLOEXEC), words, only.data());
    if (function == "posix_spawn") posix_spawn(&child, program, nullptr, nullptr, words, only.data());
    if (function == "posix_spawnp") posix_spawnp(&child, program, nullptr, nullptr, words, only.data());
    // NOLINTNEXTLINE(clang-analyzer-security.insecureAPI.vfork)
    if (function == "vfork" && (child = vfork()) == 0) _exit(execve(program, words, only.data()));
    environ = only.data();
    if (function == "execv") execv(program, words);
    if (function == "execvp") execvp(program, words);
    if (function == "execl") execl(program, program, words[1], nullptr);
    if (function == "execlp") execlp(program, program, words[1], nullptr);
    if (function == "system") _exit(system((std::string(program) + " " + words[1]).c_str()) == 0 ? 0 : 1);
    require(child > 0, "starting the program");
    reap_all();
    _exit(0);
}

}  // namespace

int main(int argc, char** argv) {
    require(argc > 2, "reading the options");
    const std::string name = argv[1];
    if (name == "burst" || name == "serial") {
        make_children(std::stoi(argv[2]), name == "burst");
    } else if (name == "scarce") {
        allocate_with_free_descriptors(std::stoi(argv[2]));
    } else {
        run_through(name, argv + 2);
    }
}
