// The counts of every process image that has announced a segment.
#pragma once

#include <list>
#include <span>

#include "loader/sources/cells/ownership.h"
#include "loader/sources/preload/listener.h"

namespace verbstat {

class PreloadSource {
public:
    [[nodiscard]] const Listener& listener() const { return listener_; }

    // Takes in new segments. Call it when the listener's descriptor is readable.
    void collect();
    Reading read();
    PreloadedProcesses processes();

private:
    struct Segment {
        uint32_t pid;
        Fd file;
        Mapping memory;

        [[nodiscard]] std::span<const std::byte> bytes() const {
            return {memory.as<std::byte>(), memory.size()};
        }
    };

    void add(Announcement announcement);
    void retire_ended();

    Listener listener_;
    std::list<Segment> segments_;
    size_t retire_at_ = 0;
    // Of images that have ended, whose segments have been let go.
    Reading ended_;
    PreloadedProcesses ended_processes_;
};

}  // namespace verbstat
