// The program that an exec or a spawn is about to start, and whether this library can get into it.
//
// Nothing here allocates or locks, so it is safe after vfork.
#pragma once

#include <array>
#include <climits>

namespace verbstat::preload {

class NextProgram {
public:
    enum class Kind {
        missing,       // the call is going to fail
        like_ours,     // it has this process's loader, which is sure to take the library
        other_loader,  // or it cannot be read
        unreachable,   // it is static, privileged or for another machine, or the library is not there for it
    };

    // With `search`, a name without a slash is looked for as execvp does.
    NextProgram(const char* name, bool search);

    [[nodiscard]] Kind kind() const { return kind_; }
    // A script's is its interpreter's.
    [[nodiscard]] const char* path() const { return path_.data(); }

private:
    bool find(const char* name, bool search);
    Kind examine();

    std::array<char, PATH_MAX> path_{};
    Kind kind_ = Kind::missing;
};

// As the loader found it.
const char* library_path();

}  // namespace verbstat::preload
