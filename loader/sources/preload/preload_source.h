// The counts of every process image whose segment was announced or found.
#pragma once

#include <list>
#include <set>
#include <span>

#include "loader/sources/cells/ownership.h"
#include "loader/sources/preload/listener.h"
#include "loader/sources/preload/segment_reader.h"
#include "loader/sources/preload/vetting.h"

namespace verbstat {

class PreloadSource {
public:
    explicit PreloadSource(Namer& namer) : namer_(namer) {}

    // Starts taking the announcements of a command that is about to be launched.
    void listen() { listener_.emplace(); }
    [[nodiscard]] const std::optional<Listener>& listener() const { return listener_; }
    // Starts taking those of any job with the library: `all` of them, or those that are claimed in time.
    void listen_in(const std::filesystem::path& folder, bool all);
    void claim(uint32_t pid);

    // Takes segments that were found rather than announced, unless they are known. What an `older` one has
    // counted so far is marked as from before the run.
    void adopt(std::vector<Announcement> found, bool older);

    // Takes in new segments. Call it when one of the descriptors is readable.
    [[nodiscard]] std::vector<int> descriptors() const;
    void collect();
    Reading read();
    PreloadedProcesses processes();
    // Processes that we did not launch.
    [[nodiscard]] bool has_had_strangers() const { return has_had_strangers_; }
    // Lets go of all that these processes counted, but for their losses.
    void forget(const std::set<uint32_t>& pids);

private:
    using Clock = std::chrono::steady_clock;

    struct Segment {
        SegmentOwner owner;
        Fd file;
        Mapping memory;
        Sheets before;
        std::unique_ptr<Vetting> vetting;  // none for a command of our own

        [[nodiscard]] std::span<const std::byte> bytes() const {
            return {memory.as<std::byte>(), memory.size()};
        }
    };
    // A process's images that have ended, whose segments have been let go.
    struct Ended {
        Reading reading;
        uint64_t opens = 0;
        size_t records = 0;
    };
    enum class Origin { launched, stranger, older_stranger };

    void add(Announcement announcement, Origin origin);
    Reading read(const Segment& segment);
    void retire_ended();

    Namer& namer_;
    std::optional<Listener> listener_, public_listener_;
    bool takes_all_ = false;
    bool has_had_strangers_ = false;
    std::list<std::pair<Clock::time_point, Announcement>> unclaimed_;
    std::map<ino_t, uint32_t> known_;  // each segment's process
    std::map<uid_t, Allowance> allowances_;
    std::list<Segment> segments_;
    size_t retire_at_ = 0;
    std::map<uint32_t, Ended> ended_;
    Losses lost_{};
};

}  // namespace verbstat
