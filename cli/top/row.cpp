#include "cli/top/row.h"

#include <algorithm>
#include <unordered_map>

namespace verbstat::top {

Place Place::of(const Labels& labels, const Run& run) {
    const auto is_split = [&](const std::string& name) { return std::ranges::count(run.split, name) != 0; };
    Place place;
    bool kernel = false;
    bool user = false;
    std::string_view consumer = "kernel";
    for (const auto& [name, value] : labels) {
        const std::string_view key = name;
        if (key == "device") place.device = value;
        if (key == "origin") (value == "kernel" ? kernel : user) = true;
        if (key == "pid") user = true;
        if (key == "consumer") kernel = true;
        if (key == "pid" && is_split(name)) place.owner = value;
        if (key == "consumer" && is_split(name)) consumer = value;
        if (key == "qp" && is_split(name)) place.qp = value;
        if (key == "host" && is_split(name)) place.host = value;
    }
    if (kernel) place.owner = std::string("[").append(consumer).append("]");
    if (user && place.owner.empty()) place.owner = kEveryProcess;
    if (place.owner.empty()) place.qp.clear();
    return place;
}

Figures figures_of(const std::string& series, const Labels& labels, bool absent_is_any) {
    struct Rule {
        figure::Id figure;
        std::string label, value;
        bool equal = true;
    };
    static const std::unordered_map<std::string, std::vector<Rule>> kRules{
        {"send_wrs", {{figure::sends}}},
        {"send_bytes", {{figure::send_bytes}}},
        {"recv_wrs", {{figure::recvs}}},
        {"recv_bytes", {{figure::recv_bytes}}},
        {"completions", {{figure::completions}, {figure::errors, "status", "success", false}}},
        {"calls", {{figure::polls, "verb", "poll_cq"}}},
        {"empty_polls", {{figure::empty_polls}}},
        {"failures", {{figure::errors}}},
        {"port_bytes", {{figure::port_out, "direction", "send"}, {figure::port_in, "direction", "recv"}}},
        {"live",
         {{figure::qps, "object", "qp"},
          {figure::cqs, "object", "cq"},
          {figure::mrs, "object", "mr"},
          {figure::ahs, "object", "ah"}}},
        {"registered_bytes", {{figure::registered}}},
        {"outstanding", {{figure::outstanding, "queue", "send"}}},
        {"idle_ns", {{figure::idle}}},
        {"qps", {{figure::open}}},
    };
    Figures figures;
    const auto rules = kRules.find(series);
    if (rules == kRules.end()) return figures;
    for (const Rule& rule : rules->second) {
        const auto found = labels.find(rule.label);
        figures[rule.figure] =
            rule.label.empty() ||
            (found == labels.end() ? absent_is_any : (found->second == rule.value) == rule.equal);
    }
    return figures;
}

}  // namespace verbstat::top
