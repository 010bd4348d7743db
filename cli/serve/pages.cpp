#include "cli/serve/pages.h"

#include <ctime>
#include <fstream>

#include "cli/output.h"
#include "loader/host/machine.h"
#include "loader/model/catalogue.h"

namespace verbstat::serve {
namespace {

OwnCost own_cost(Exchange::Clock::time_point began) {
    timespec used{};
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
    uint64_t mapped = 0;
    uint64_t resident = 0;
    std::ifstream("/proc/self/statm") >> mapped >> resident;
    return {static_cast<double>(used.tv_sec) + static_cast<double>(used.tv_nsec) / 1e9,
            resident * getpagesize(), std::chrono::duration<double>(Exchange::Clock::now() - began).count(),
            VERBSTAT_VERSION};
}

}  // namespace

Report without_splits(const Report& total) {
    std::set<std::string> splits(total.run.split.begin(), total.run.split.end());
    splits.insert({"peer_qp", "peer_gid", "peer_lid"});
    Report sums{{{}, total.health, total.errors},
                total.type,
                total.run,
                total.host,
                total.rank,
                {},
                total.start,
                total.elapsed};
    sums.run.split.clear();
    for (const auto& [id, value] : total.series) {
        // Only one QP has an idle time, and a user's map is not split by what its labels may be called.
        if (id.name == "idle_ns" || value.kind == Kind::metric) continue;
        const bool is_split = is_built_in(id.name);
        SeriesId whole{id.name, {}};
        for (const auto& label : id.labels) {
            if (!is_split || !splits.contains(label.first)) whole.labels.insert(whole.labels.end(), label);
        }
        sums.series[std::move(whole)] += value;
    }
    return sums;
}

PageMaker::PageMaker(Monitor& monitor, Metrics metrics, std::vector<std::string> series,
                     const std::string& device)
    : monitor_(monitor),
      metrics_(std::move(metrics)),
      options_{std::move(series), {}, metrics_.definitions()},
      device_(device.substr(0, device.find('/'))) {}

void PageMaker::fill(Pages& pages) {
    const auto began = Exchange::Clock::now();
    note_devices();
    Report total = monitor_.total();
    const auto page_of = [&](Report& report, View view) {
        metrics_.apply(report);
        floors_[view].raise(report);
        tell_news(report.health);
        std::string page = render_prometheus(report, options_);
        page += render_prometheus(own_cost(began));
        return std::make_shared<const std::string>(std::move(page));
    };
    if (total.run.split.empty()) {
        const auto only = page_of(total, View::unsplit);
        for (auto& [view, page] : pages) page = only;
        return;
    }
    if (pages.contains(View::unsplit)) {
        Report sums = without_splits(total);
        pages[View::unsplit] = page_of(sums, View::unsplit);
    }
    if (pages.contains(View::split)) pages[View::split] = page_of(total, View::split);
}

void PageMaker::note_devices() {
    options_.devices.clear();
    for (std::string& name : list_devices(sysfs_root())) {
        if (device_.empty() || name == device_) options_.devices.insert(std::move(name));
    }
}

// A page has no place for sentences.
void PageMaker::tell_news(const Health& health) {
    constexpr size_t kMostSentences = 100;
    const auto tell = [&](const std::string& sentence) {
        if (told_.size() < kMostSentences && told_.insert(sentence).second) tell_user(sentence);
    };
    for (const SourceState& source : health.sources) {
        if (source.state == SourceState::unavailable)
            tell("the " + source.name + " source is unavailable: " + source.reason);
    }
    for (const std::string& note : health.notes) tell(note);
}

}  // namespace verbstat::serve
