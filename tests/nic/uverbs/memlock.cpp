#include "nic/uverbs/memlock.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdio>
#include <string_view>

#include "nic/uverbs/command.h"

namespace nic {
namespace {

bool may_lock_any_amount() {
    __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
    std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> sets{};
    syscall(SYS_capget, &header, sets.data());
    return (sets[CAP_TO_INDEX(CAP_IPC_LOCK)].effective & CAP_TO_MASK(CAP_IPC_LOCK)) != 0;
}

}  // namespace

uint64_t pinned_pages(const Fabric& fabric) {
    const pid_t pid = getpid();
    uint64_t pages = 0;
    for (const Object& object : fabric.objects()) {
        if (object.kind == Kind::context && object.pid == pid && fabric.is_open(object))
            pages += object.pinned_pages;
    }
    return pages;
}

void check_memlock(const Fabric& fabric, const Object& context, uint64_t pages) {
    if (pages == 0 || may_lock_any_amount()) return;
    rlimit limit{};
    getrlimit(RLIMIT_MEMLOCK, &limit);
    refuse_unless(limit.rlim_cur != 0, EPERM);
    refuse_unless(pinned_pages(fabric) + context.pinned_pages + pages <= limit.rlim_cur / kPageSize, ENOMEM);
}

int open_status_with_pinned(uint64_t pages) {
    std::array<char, 8192> text;
    const int real = openat(AT_FDCWD, "/proc/self/status", O_RDONLY | O_CLOEXEC);
    if (real < 0) return real;
    const std::string_view status(text.data(), std::max<ssize_t>(read(real, text.data(), text.size()), 0));
    close(real);
    const size_t start = status.find("VmPin:");
    const std::string_view rest = status.substr(status.find('\n', start));
    const int copy = memfd_create("status", MFD_CLOEXEC);
    dprintf(copy, "%.*sVmPin:\t%8lu kB%.*s", static_cast<int>(start), status.data(), pages * kPageSize / 1024,
            static_cast<int>(rest.size()), rest.data());
    lseek(copy, 0, SEEK_SET);
    return copy;
}

}  // namespace nic
