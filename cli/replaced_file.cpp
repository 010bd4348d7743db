#include "cli/replaced_file.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <random>

#include "loader/host/fd.h"
#include "loader/host/write_all.h"

namespace verbstat {
namespace {

// Beside the file, since a rename cannot cross file systems, and under a name that no collector reads.
class Draft {
public:
    explicit Draft(const std::filesystem::path& target)
        : target_(target),
          path_(target.parent_path() /
                fmt::format(".verbstat-{}-{:08x}.tmp", getpid(), std::random_device()())),
          file_(open(path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666)) {
        if (!file_) fail(errno, "give -o a file in a folder that you can write to");
    }
    ~Draft() { unlink(path_.c_str()); }

    void publish(const std::string& text) const {
        if (const int error = write_all(file_.get(), text); error != 0) fail(error);
        // A network file system reports a full disk when a descriptor is closed.
        if (close(dup(file_.get())) != 0 || rename(path_.c_str(), target_.c_str()) != 0) fail(errno);
    }

private:
    [[noreturn]] void fail(int error, const char* remedy = "") const {
        throw Error(describe_errno("write to '" + target_.string() + "'", error), remedy);
    }

    std::filesystem::path target_;
    std::filesystem::path path_;
    Fd file_;
};

// /dev/stdout and /dev/fd/N lead there.
bool names_descriptor(const std::filesystem::path& link) {
    struct statfs system {};
    return statfs((link.parent_path() / ".").c_str(), &system) == 0 && system.f_type == PROC_SUPER_MAGIC;
}

}  // namespace

std::optional<ReplacedFile> ReplacedFile::at(const std::string& path) {
    // The kernel follows the links first, so that its refusals, as of a stranger's link in /tmp, hold.
    struct stat status {};
    if (stat(path.c_str(), &status) == 0 ? !S_ISREG(status.st_mode) : errno != ENOENT) return std::nullopt;
    constexpr int kMostLinks = 40;
    std::filesystem::path target = path;
    for (int links = 0; links < kMostLinks; ++links) {
        std::error_code no_link;
        const std::filesystem::path next = std::filesystem::read_symlink(target, no_link);
        if (no_link) {
            const Draft trial(target);
            return ReplacedFile(target);
        }
        if (names_descriptor(target)) break;
        target = target.parent_path() / next;
    }
    return std::nullopt;
}

void ReplacedFile::replace(const std::string& text) const { Draft(path_).publish(text); }

}  // namespace verbstat
