// The counts of every process image that has announced a segment.
#pragma once

#include <list>
#include <set>
#include <span>

#include "loader/sources/cells/ownership.h"
#include "loader/sources/preload/listener.h"
#include "loader/sources/preload/segment_reader.h"

namespace verbstat {

class PreloadSource {
public:
    explicit PreloadSource(Namer& namer) : namer_(namer) {}

    // Starts taking announcements.
    const Listener& listen() { return listener_.emplace(); }
    [[nodiscard]] const std::optional<Listener>& listener() const { return listener_; }

    // Takes a segment that was found rather than announced, unless it is known. What an `older` one has
    // counted so far is marked as from before the run.
    void adopt(Announcement found, bool older);

    // Takes in new segments. Call it when the listener's descriptor is readable.
    void collect();
    Reading read();
    PreloadedProcesses processes();

private:
    struct Segment {
        SegmentOwner owner;
        Fd file;
        Mapping memory;
        Sheets before;

        [[nodiscard]] std::span<const std::byte> bytes() const {
            return {memory.as<std::byte>(), memory.size()};
        }
    };

    // Null if it cannot be read.
    Segment* add(Announcement announcement);
    Reading read(const Segment& segment);
    void retire_ended();

    Namer& namer_;
    std::optional<Listener> listener_;
    std::set<ino_t> adopted_;
    std::list<Segment> segments_;
    size_t retire_at_ = 0;
    // Of images that have ended, whose segments have been let go.
    Reading ended_;
    PreloadedProcesses ended_processes_;
};

}  // namespace verbstat
