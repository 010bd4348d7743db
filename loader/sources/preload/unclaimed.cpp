#include "loader/sources/preload/unclaimed.h"

namespace verbstat {

void Unclaimed::add(Announcement announcement) {
    if (entries_.size() >= kMaxAnnouncements) entries_.pop_front();
    // The oldest has had the most time to be claimed.
    if (entries_.size() >= kMaxSegments)
        entries_[entries_.size() - kMaxSegments].announcement.segment.reset();
    entries_.push_back({std::move(announcement)});
}

std::vector<Announcement> Unclaimed::take(uint32_t pid) {
    std::vector<Announcement> taken;
    for (Entry& entry : entries_) {
        if (entry.announcement.pid == pid) taken.push_back(std::move(entry.announcement));
    }
    std::erase_if(entries_, [&](const Entry& entry) { return entry.announcement.pid == pid; });
    return taken;
}

std::set<uint32_t> Unclaimed::pids() const {
    std::set<uint32_t> all;
    for (const Entry& entry : entries_) all.insert(entry.announcement.pid);
    return all;
}

void Unclaimed::expire(Clock::time_point now) {
    while (!entries_.empty() && entries_.front().expiry.value_or(now) < now) entries_.pop_front();
    for (auto entry = entries_.rbegin(); entry != entries_.rend() && !entry->expiry; ++entry)
        entry->expiry = now + kTimeToClaim;
}

}  // namespace verbstat
