#include "loader/model/ipc.h"

#include <algorithm>
#include <vector>

namespace verbstat {
namespace {

struct Input {
    std::string mode;
    std::string modifiers;
    EventCount count;
};

struct Inputs {
    std::vector<Input> instructions, cycles;
};

// Of several, the first pair that is most alike.
Value ipc_of(const Inputs& inputs) {
    const auto likeness = [](const Input& one, const Input& other) {
        return std::pair(one.mode == other.mode, one.modifiers == other.modifiers);
    };
    std::pair pair(&inputs.instructions.front(), &inputs.cycles.front());
    for (const Input& top : inputs.instructions) {
        for (const Input& bottom : inputs.cycles) {
            if (likeness(top, bottom) > likeness(*pair.first, *pair.second)) pair = {&top, &bottom};
        }
    }
    Value ipc{Kind::metric};
    const auto instructions = pair.first->count.net();
    const auto cycles = pair.second->count.net();
    if (instructions && cycles && *cycles != 0)
        ipc.ratio = static_cast<double>(*instructions) / static_cast<double>(*cycles);
    ipc.caveat = probe_caveat("cycles", pair.second->count);
    if (ipc.caveat.empty()) ipc.caveat = probe_caveat("instructions", pair.first->count);
    if (pair.first->mode != pair.second->mode)
        ipc.caveat = "instructions and cycles were counted in different modes";
    return ipc;
}

}  // namespace

// The cost varies by about a fifth from call to call, so past this share the error passes 5%.
std::string probe_caveat(const std::string& event, const EventCount& count) {
    constexpr double kLargestShare = 0.2;
    const double share = count.probe_share();
    if (share <= kLargestShare) return "";
    return "the probes' own cost was " + std::to_string(static_cast<int>(100 * share)) + "% of the " + event +
           " counted";
}

void add_ipc(SeriesSet& series) {
    std::map<Labels, Inputs> rows;
    for (const auto& [id, value] : series) {
        if (!value.event) continue;
        Labels labels = id.labels;
        const std::string event = labels["event"];
        const std::string name = event.substr(0, event.find(':'));
        const Input input{labels["mode"], event.substr(name.size()), *value.event};
        labels = without_event(std::move(labels));
        if (name == "instructions") rows[labels].instructions.push_back(input);
        if (name == "cycles" || name == "cpu-cycles") rows[labels].cycles.push_back(input);
    }
    for (const auto& [labels, inputs] : rows) {
        if (!inputs.instructions.empty() && !inputs.cycles.empty()) series[{"ipc", labels}] = ipc_of(inputs);
    }
}

}  // namespace verbstat
