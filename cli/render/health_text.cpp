#include "cli/render/health_text.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "cli/render/row_labels.h"
#include "cli/render/text.h"
#include "loader/model/catalogue.h"
#include "loader/model/first_few.h"

namespace verbstat {
namespace {

std::string meaning(const std::string& cause, Subject subject) {
    static const std::map<std::string, std::string> for_functions{
        {"cells_full", "counts found no free cell; name fewer functions, or split by less"},
        {"probe_gaps", "processes ran before their probes were on"},
        {"unreadable_memory", "calls' stacks or arguments could not be read"},
    };
    if (subject == Subject::functions && for_functions.contains(cause)) return for_functions.at(cause);
    static const std::map<std::string, std::string> meanings{
        {"cells_full", "counts found no free cell; narrow the run with -d"},
        {"objects_full", "objects did not fit the table, so `live` is short; raise --max-objects"},
        {"counter_resets", "hardware counters fell, and what they gained just before is missing"},
        {"late_readings", "32-bit data counters were read so late that they may have gone round unseen"},
        {"cut_chains", "request chains were too long to walk; raise --max-chain"},
        {"cut_maps", "maps of a --bpf object had more than 65,536 entries, and the rest were not read"},
        {"cut_recording", "recordings end before their total, so the rest of the run is missing"},
        {"late_cpus", "CPUs came online, and their events were counted from up to 100 ms later"},
        {"missed_probes", "probes were skipped by the kernel; --attach fentry loses least"},
        {"missed_returns", "calls were seen to begin but not to return; --attach fentry loses least"},
        {"frames_full", "calls began while too many others were in progress"},
        {"unreached_processes", "processes were out of the preload library's reach"},
        {"unreadable_segments", "processes' counters could not be read"},
        {"unprobed_devices", "devices were in use before their drivers were probed"},
        {"late_modules", "ib_uverbs or rdma_cm was in use before it was probed; load them before the run"},
        {"rows_full",
         "the control calls of some processes without the library are missing; raise --max-rows"},
        {"cut_listings", "the kernel refused or could not finish a list of objects"},
        {"unreadable_memory", "requests or completions could not be read"},
        {"probe_gaps", "processes used verbs before their probes were on"},
        {"unsettled_census", "the census kept meeting changes, so `live` may be short of older objects"},
    };
    return meanings.contains(cause) ? meanings.at(cause) : "";
}

std::vector<std::string> unobserved_lines(const Health& health) {
    constexpr size_t kMostNamed = 8;
    struct Scope {
        std::set<std::string> series, functions, pids, counters;
    };
    std::map<std::string, Scope> by_reason;
    for (const Unobserved& entry : health.unobserved) {
        Scope& scope = by_reason[entry.reason];
        if (is_of_hardware(entry.series) && entry.labels.contains("device")) {
            // port_bytes goes with the counter that it is made from.
            const std::string port = label(entry.labels, "port");
            if (entry.labels.contains("counter"))
                scope.counters.insert(fmt::format("{} of {}{}{}", entry.labels.at("counter"),
                                                  entry.labels.at("device"), port.empty() ? "" : "/", port));
            continue;
        }
        const auto object = entry.labels.find("object");
        scope.series.insert(object != entry.labels.end() ? object->second + " objects" : entry.series);
        if (entry.labels.contains("function")) scope.functions.insert(entry.labels.at("function"));
        if (entry.labels.contains("pid")) scope.pids.insert(entry.labels.at("pid"));
    }
    std::vector<std::string> lines;
    for (const auto& [reason, scope] : by_reason) {
        std::string what = scope.series.contains("send_wrs")
                               ? "posts and polls"
                               : fmt::format("{}", fmt::join(scope.series, ", "));
        if (!scope.counters.empty())
            what += (what.empty() ? "" : ", ") + first_few(scope.counters, kMostNamed);
        if (!scope.functions.empty()) {
            const size_t named = std::min(scope.functions.size(), kMostNamed);
            const auto first = scope.functions.begin();
            what += fmt::format(" of {}", fmt::join(first, std::next(first, named), ", "));
            if (named < scope.functions.size())
                what += fmt::format(" and {} more", scope.functions.size() - named);
        }
        if (scope.pids.size() > kMostNamed) {
            what += fmt::format(" of {} processes", scope.pids.size());
        } else if (!scope.pids.empty()) {
            what += fmt::format(" of pid {}", fmt::join(scope.pids, ", "));
        }
        lines.push_back(fmt::format("Not observed: {} ({}).", what, reason));
    }
    return lines;
}

}  // namespace

std::string render_losses(const Health& health, Subject subject, const Painter& paint) {
    if (health.complete()) return "";
    std::string result = heading("Incomplete", paint);
    for (const auto& [cause, count] : health.lost)
        result += paint(Tone::warning, wrapped(fmt::format("{}, at least {}: {}", cause, text::count(count),
                                                           meaning(cause, subject)),
                                               2)) +
                  "\n";
    return result;
}

std::string render_remarks(const Report& report, const Painter& paint) {
    std::vector<std::string> lines;
    if (std::any_of(report.series.begin(), report.series.end(),
                    [](const auto& series) { return series.second.histogram.sampled; }))
        lines.emplace_back("~ marks times from a sample of the calls. Counts are not sampled.");
    for (const SourceState& source : report.health.sources) {
        if (source.state == SourceState::unavailable)
            lines.push_back(fmt::format("The {} source is unavailable: {}.", source.name, source.reason));
    }
    for (std::string& line : unobserved_lines(report.health)) lines.push_back(std::move(line));
    for (const std::string& note : report.health.notes) lines.push_back("Note: " + note + ".");

    std::string result = lines.empty() ? "" : "\n";
    for (const std::string& line : lines)
        result += paint(Tone::quiet, wrapped(text::printable(line), 0)) + "\n";
    return result;
}

}  // namespace verbstat
