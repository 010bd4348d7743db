// The sources that a session's options call for, read as one.
#pragma once

#include "loader/session/child.h"
#include "loader/session/options.h"
#include "loader/sources/preload/preload_source.h"

namespace verbstat {

class Observer {
public:
    // Returns once everything that can count is counting.
    explicit Observer(SessionOptions options);

    // Adds what a command needs in order to be observed.
    void prepare(Launch& launch);

    // Descriptors to watch. When one is readable, `attend` has work.
    [[nodiscard]] std::vector<int> descriptors() const;
    void attend();

    void stop();
    Snapshot snapshot();

private:
    void start_kernel();
    void declare_unobserved(const Owned& owned, Health& health) const;

    SessionOptions options_;
    std::optional<KernelSource> kernel_;
    std::optional<PreloadSource> preload_;
    SourceState kernel_state_{"kernel", SourceState::on};
    SourceState preload_state_{"preload", SourceState::on};
    std::optional<std::string> preload_obstacle_;
};

}  // namespace verbstat
