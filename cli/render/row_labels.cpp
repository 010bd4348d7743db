#include "cli/render/row_labels.h"

#include <array>
#include <set>

#include "cli/render/text.h"
#include "loader/model/catalogue.h"

namespace verbstat {
namespace {

constexpr std::array kOwnerLabels{"host",   "rank", "device", "origin", "consumer", "slurm_job", "pod",
                                  "cgroup", "pid",  "comm",   "tid",    "cpu",      "qp"};
constexpr std::array kSubjectLabels{"peer_qp",  "peer_lid", "peer_gid", "type",  "state",     "module",
                                    "function", "verb",     "api",      "errno", "status",    "opcode",
                                    "object",   "caller",   "event",    "mode",  "direction", "result"};

}  // namespace

std::string label(const Labels& labels, const std::string& name) {
    const auto found = labels.find(name);
    return found != labels.end() ? found->second : "";
}

bool is_of_clock(const Labels& labels) {
    const std::string event = label(labels, "event");
    return event.starts_with("task-clock") || event.starts_with("cpu-clock");
}

Labels common_labels(const SeriesSet& series) {
    Labels common;
    for (const char* name : {"device", "origin", "module"}) {
        std::set<std::string> values;
        for (const auto& [id, value] : series) {
            if (id.labels.contains(name) && is_built_in(id.name)) values.insert(id.labels.at(name));
        }
        if (values.size() == 1) common[name] = *values.begin();
    }
    return common;
}

NaturalOrder owner_order(const Labels& labels) {
    NaturalOrder order;
    order.reserve(kOwnerLabels.size());
    for (const char* name : kOwnerLabels) order.emplace_back(label(labels, name).size(), label(labels, name));
    return order;
}

Grid labelled_grid() {
    Grid grid;
    grid.header.assign(kOwnerLabels.begin(), kOwnerLabels.end());
    for (const std::string name : kSubjectLabels) {
        if (name == "function") grid.elastic = grid.header.size();
        grid.header.push_back(name);
    }
    grid.left_columns = grid.header.size();
    return grid;
}

std::vector<std::string> label_cells(const Labels& labels, const Labels& common) {
    std::vector<std::string> cells;
    const auto add = [&](const std::string& name) {
        const bool known = common.contains(name) || (name == "origin" && labels.contains("module"));
        cells.push_back(known ? "" : text::printable(label(labels, name)));
    };
    for (const char* name : kOwnerLabels) add(name);
    for (const char* name : kSubjectLabels) add(name);
    return cells;
}

}  // namespace verbstat
