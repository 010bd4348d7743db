// An idle child that tells which signals it gets.
//
// A signal to verbstat alone looks the same as one to its process group, or to every process of the job. Only
// the first kind misses a witness.
#pragma once

#include <string>
#include <vector>

#include "loader/host/fd.h"

namespace verbstat {

class Witness {
public:
    enum class Group { ours, its_own };

    // Every signal must be blocked. The child ends with this object, or with this process however that ends.
    Witness(Group group, const std::vector<std::string>& command);
    Witness(const Witness&) = delete;
    Witness& operator=(const Witness&) = delete;
    ~Witness() { end(); }

    // Readable when `signals` has some to give. Negative once the child is gone.
    [[nodiscard]] int fd() const { return socket_.get(); }
    // The numbers of all that it was sent since the last call.
    std::vector<int> signals();
    void end();

private:
    pid_t pid_ = 0;
    Fd socket_;
    unsigned unanswered_ = 0;
};

}  // namespace verbstat
