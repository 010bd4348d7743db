#include "loader/formula/vocabulary.h"

#include <algorithm>
#include <set>

#include "bpf/cells.h"
#include "loader/model/catalogue.h"
#include "loader/model/names.h"

namespace verbstat::formula {
namespace {

using Words = std::vector<std::string>;

bool is_among(const std::string& word, const Words& words) { return std::ranges::count(words, word) != 0; }

bool is_of_calls(const std::string& series) { return series == "calls" || series.starts_with("call_"); }

bool is_of_objects(const std::string& series) {
    return is_among(series, {"created", "destroyed", "reaped", "live"});
}

bool is_split(const std::string& series, const std::string& label, const Run& run) {
    const bool of_memory = series == "registered_bytes" || series.starts_with("ah_destinations");
    // The host and the rank are a recording's, so every series in it has them.
    if (label == "host" || label == "rank") return true;
    if (is_of_hardware(series) || series == "mads" || series == "mad_buffers") return false;
    if (is_among(series, {"commands", "cm_events", "async_events"}))
        return !is_among(label, {"verb", "qp", "caller"});
    if (label == "verb") return is_of_calls(series) || series == "failures";
    if (series == "events") return !is_among(label, {"qp", "caller", "consumer", "device"});
    if (label == "qp") return !is_of_objects(series) && !of_memory && series != "empty_polls";
    if (label == "caller") return is_of_objects(series) || run.subject == Subject::functions;
    return true;
}

// A number that has no name stands for itself.
Words named_by(std::initializer_list<std::string (*)(uint32_t)> namers) {
    constexpr uint32_t kPastEveryName = 1024;
    std::set<std::string> words;
    for (const auto name : namers) {
        for (uint32_t number = 0; number < kPastEveryName; ++number) {
            if (std::string word = name(number); std::isdigit(word[0]) == 0) words.insert(std::move(word));
        }
    }
    return {words.begin(), words.end()};
}

Words counter_names(const std::string& series, const Run& run) {
    Words names;
    for (const auto& [name, own] : run.counters) {
        if (own == (series == "set_hw" ? "hw" : series)) names.push_back(name);
    }
    return names;
}

}  // namespace

std::optional<Kind> series_kind(const std::string& name) {
    const KnownSeries* found = known_series(name);
    if (found == nullptr || found->kind == Kind::metric) return std::nullopt;
    return found->kind;
}

Words histogram_names() {
    Words names;
    for (const KnownSeries& series : kKnownSeries) {
        if (series.kind == Kind::histogram) names.emplace_back(series.name);
    }
    return names;
}

bool measures_calls(const Run& run) {
    return run.subject == Subject::functions || is_among("verb", run.split);
}

std::string why_absent(const std::string& series, const Run& run) {
    if (run.subject == Subject::functions && !is_of_calls(series) && series != "events")
        return series + " is counted by stat, not by func";
    if (run.subject == Subject::counters && !is_of_hardware(series))
        return series + " is counted by stat, not by counters";
    if (run.subject == Subject::resources && series != "live")
        return series + " is counted by stat, not by res";
    if (is_of_hardware(series) && !run.has_counters) return "this run has no hardware counters";
    if (series == "port_bytes" && !run.has_port_bytes) return "no port of this run has data counters";
    if (is_among(series, {"mads", "mad_buffers"}) && !run.machine_wide)
        return series + " is counted only with -a";
    if (is_among(series, {"call_events", "call_cpu_ns", "call_probe_ns"}) && !measures_calls(run))
        return series + " is counted only by func, or with --by verb";
    if (series == "idle_ns" && !is_among("qp", run.split)) return "idle_ns is measured only with --by qp";
    return "";
}

Words labels_of(const std::string& series, const Run& run) {
    Words labels;
    const auto add = [&](bool wanted, const Words& more) {
        for (const std::string& label : more) {
            if (wanted && !is_among(label, labels)) labels.push_back(label);
        }
    };
    const bool in_func = run.subject == Subject::functions;
    add(is_of_hardware(series), {"device"});
    add(series != "events" && !is_of_hardware(series),
        in_func ? Words{"function", "module", "origin"} : Words{"device", "origin"});
    add(!in_func && (is_of_calls(series) || series == "failures"), {"verb", "api"});
    if (const KnownSeries* known = known_series(series)) {
        for (const std::string_view label : known->labels) add(!label.empty(), {std::string(label)});
    }
    add(is_among(series, {"qps", "outstanding", "idle_ns"}) && is_among("qp", run.split),
        {"peer_qp", "peer_gid", "peer_lid"});
    for (const std::string& label : run.split) add(is_split(series, label, run), {label});
    return labels;
}

std::string series_of_counter(const std::string& name, const Run& run) {
    const auto found = run.counters.find(name);
    return found != run.counters.end() && found->second != Run::kSwitchedOff ? found->second : "";
}

Words values_of(const std::string& series, const std::string& label, const Run& run) {
#define VERBSTAT_WORD(name) #name,
    if (label == "verb") return {VS_VERBS(VERBSTAT_WORD)};
    if (label == "object") return {VS_OBJECTS(VERBSTAT_WORD)};
#undef VERBSTAT_WORD
    if (label == "origin") return {"user", "kernel"};
    if (label == "api") return {"extended"};
    if (label == "mode") return {"user", "kernel", "hypervisor", "all"};
    if (label == "state") return {"reset", "init", "rtr", "rts", "sqd", "sqe", "err", "unknown"};
    if (label == "event") return is_of_perf_events(series) ? run.events : Words{};
    if (label == "counter") return counter_names(series, run);
    if (label == "queue" || label == "direction") return {"send", "recv"};
    if (label == "status") return named_by({names::completion_status});
    if (label == "errno") return named_by({names::error_number});
    if (label == "type") return named_by({names::qp_type});
    if (label != "opcode") return {};
    return named_by({names::completion_opcode,
                     [](uint32_t opcode) { return names::request_opcode(opcode, false); },
                     [](uint32_t opcode) { return names::request_opcode(opcode, true); }});
}

}  // namespace verbstat::formula
