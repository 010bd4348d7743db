// A user's own BPF object, whose per-CPU maps become series.
#pragma once

#include <memory>

#include "loader/model/report.h"

namespace verbstat {

class CustomSource {
public:
    // Returns once every program is attached.
    explicit CustomSource(const std::string& path);
    CustomSource(CustomSource&&) noexcept;
    ~CustomSource();

    // The series that its maps become.
    [[nodiscard]] std::vector<std::string> series() const;

    void stop();
    void report(bool by_cpu, Snapshot& snapshot) const;

private:
    struct State;
    std::unique_ptr<State> state_;
};

}  // namespace verbstat
