// The programs that a launched command started without the preload library, and that may have used RDMA.
#pragma once

#include <sys/stat.h>

#include <set>
#include <tuple>

#include "loader/host/fd.h"

namespace verbstat {

class UnreachedPrograms {
public:
    // Takes one start of the program behind this descriptor, which may be missing or only a path's.
    void add(const Fd& program);

    [[nodiscard]] size_t count() const { return count_; }
    // The first few, for a sentence.
    [[nodiscard]] std::string names() const;

private:
    using FileVersion = std::tuple<dev_t, ino_t, time_t, long>;

    std::set<FileVersion> helpers_;  // that are known not to use RDMA
    std::set<std::string> names_;
    size_t count_ = 0;
};

}  // namespace verbstat
