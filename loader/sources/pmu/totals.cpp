#include "loader/sources/pmu/totals.h"

#include <algorithm>

namespace verbstat {

void add_event(SeriesSet& series, const char* name, Labels labels, const Event& event,
               const EventCount& count) {
    if (count == EventCount{}) return;
    labels["event"] = event.name;
    labels["mode"] = event.mode();
    series[{name, std::move(labels)}] += {.event = count};
}

CommandTotals::CommandTotals(std::vector<Event> events) : events_(std::move(events)) {
    if (open_all()) return;
    user_mode_only_ = true;
    for (Event& event : events_) {
        if (!event.chooses_modes()) event.modifiers += 'u';
    }
    open_all();
}

// False if the kernel's part is forbidden, and was not asked for by name.
bool CommandTotals::open_all() {
    open_.clear();
    // On a hybrid CPU, each kind of core has a group of its own.
    std::map<std::optional<Cpus>, int> leaders;
    for (const Event& event : events_) {
        if (!event.follows) leaders.clear();
        open_.emplace_back();
        for (const EventConfig& config : event.configs) {
            int& leader = leaders.try_emplace(config.cpus, -1).first->second;
            Fd fd = open_event(event, config, {.leader = leader});
            if (!fd && (errno == EACCES || errno == EPERM) && !event.chooses_modes()) return false;
            if (!fd) throw event_error(event, errno);
            if (leader < 0) leader = fd.get();
            open_.back().push_back(std::move(fd));
        }
    }
    return true;
}

void CommandTotals::report(Snapshot& snapshot) const {
    for (size_t i = 0; i < events_.size(); ++i) {
        // Each kind of core is enabled throughout, and runs while the thread is on one of that kind.
        EventCount total;
        for (const Fd& fd : open_[i]) {
            const EventCount part = read_count(fd);
            total.raw += part.raw;
            total.enabled_ns = std::max(total.enabled_ns, part.enabled_ns);
            total.running_ns = std::min(total.enabled_ns, total.running_ns + part.running_ns);
        }
        add_event(snapshot.series, "events", {}, events_[i], total);
    }
    if (user_mode_only_)
        snapshot.health.notes.emplace_back(
            "events are counted in user mode only; use sudo, or lower kernel.perf_event_paranoid");
}

void CpuTotals::report(Snapshot& snapshot) const {
    snapshot.series.merge(difference(read(), before_));
    open_.describe(snapshot.health);
}

SeriesSet CpuTotals::read() const {
    SeriesSet series;
    for (const auto& [cpu, counts] : open_.read()) {
        for (size_t i = 0; i < counts.size(); ++i) {
            // An uncore event is read on one CPU, and counts for many.
            if (cpus_ && !cpus_->contains(cpu) && events_[i].source != Event::uncore) continue;
            add_event(series, "events", by_cpu_ ? Labels{{"cpu", std::to_string(cpu)}} : Labels{}, events_[i],
                      counts[i]);
        }
    }
    return series;
}

}  // namespace verbstat
