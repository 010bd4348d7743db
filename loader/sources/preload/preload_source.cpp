#include "loader/sources/preload/preload_source.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "loader/preload/layout.h"

namespace verbstat {
namespace {

// The size of a file that is safe to map, or 0. Reading one that can shrink, or of huge pages, can raise
// SIGBUS.
size_t safe_size(const Fd& file) {
    struct stat status {};
    struct statfs system {};
    const int seals = fcntl(file.get(), F_GET_SEALS);
    if (seals < 0 || (seals & F_SEAL_SHRINK) == 0 || fstat(file.get(), &status) != 0 ||
        fstatfs(file.get(), &system) != 0)
        return 0;
    return system.f_type == TMPFS_MAGIC && status.st_size <= VS_SEGMENT_BYTES ? status.st_size : 0;
}

// The kernel refuses this seal while anyone has a writable mapping, and both exit and exec drop the last.
bool has_ended(const Fd& file) { return fcntl(file.get(), F_ADD_SEALS, F_SEAL_WRITE) == 0; }

}  // namespace

void PreloadSource::collect() {
    if (!listener_) return;
    for (Announcement& announcement : listener_->collect()) add(std::move(announcement));
    // A job of many short processes would otherwise hold a descriptor for each until it ends.
    if (segments_.size() >= retire_at_) retire_ended();
}

void PreloadSource::adopt(Announcement found, bool older) {
    struct stat status {};
    if (fstat(found.segment.get(), &status) != 0 || !adopted_.insert(status.st_ino).second) return;
    Segment* segment = add(std::move(found));
    if (segment != nullptr && older) segment->before = read(*segment).sheets;
}

Reading PreloadSource::read(const Segment& segment) {
    Reading reading = read_segment(segment.bytes(), segment.owner, namer_);
    reading.before = segment.before;
    return reading;
}

PreloadSource::Segment* PreloadSource::add(Announcement announcement) {
    try {
        // A private mapping follows the file just the same, and does not stand in the way of the seal.
        Mapping memory(announcement.segment.get(), safe_size(announcement.segment), MAP_PRIVATE);
        segments_.push_back({{announcement.pid, namer_.cgroup_of(announcement.pid)},
                             std::move(announcement.segment),
                             std::move(memory)});

        return &segments_.back();
    } catch (const Error&) {
        ++ended_.lost[vs_loss_unreadable_segments];
        return nullptr;
    }
}

void PreloadSource::retire_ended() {
    segments_.remove_if([&](const Segment& segment) {
        if (!has_ended(segment.file)) return false;
        Reading last = read(segment);
        last.reap_leftovers();
        ended_ += last;
        ended_processes_[segment.owner.pid] += opens_started(segment.bytes());
        return true;
    });
    retire_at_ = segments_.size() + segments_.size() / 4 + 8;
}

Reading PreloadSource::read() {
    collect();
    retire_ended();
    Reading reading = ended_;
    for (const Segment& segment : segments_) reading += read(segment);
    return reading;
}

PreloadedProcesses PreloadSource::processes() {
    collect();
    PreloadedProcesses processes = ended_processes_;
    for (const Segment& segment : segments_) processes[segment.owner.pid] += opens_started(segment.bytes());
    return processes;
}

}  // namespace verbstat
