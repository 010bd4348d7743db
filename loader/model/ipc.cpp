#include "loader/model/ipc.h"

#include <algorithm>
#include <vector>

namespace verbstat {
namespace {

struct Input {
    std::string modifiers;
    EventCount count;
};

struct Inputs {
    std::vector<Input> instructions, cycles;
};

// Of several, a pair that was asked for in the same way.
Value ipc_of(const Inputs& inputs) {
    std::pair pair(&inputs.instructions.front(), &inputs.cycles.front());
    for (auto top = inputs.instructions.rbegin(); top != inputs.instructions.rend(); ++top) {
        for (const Input& bottom : inputs.cycles) {
            if (top->modifiers == bottom.modifiers) pair = {&*top, &bottom};
        }
    }
    Value ipc{Kind::metric};
    const auto instructions = pair.first->count.net();
    const auto cycles = pair.second->count.net();
    if (instructions && cycles && *cycles != 0)
        ipc.ratio = static_cast<double>(*instructions) / static_cast<double>(*cycles);
    ipc.caveat = probe_caveat("cycles", pair.second->count);
    if (ipc.caveat.empty()) ipc.caveat = probe_caveat("instructions", pair.first->count);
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
        const std::string event = labels.extract("event").mapped();
        labels.erase("mode");
        const std::string name = event.substr(0, event.find(':'));
        const Input input{event.substr(name.size()), *value.event};
        if (name == "instructions") rows[labels].instructions.push_back(input);
        if (name == "cycles" || name == "cpu-cycles") rows[labels].cycles.push_back(input);
    }
    for (const auto& [labels, inputs] : rows) {
        if (!inputs.instructions.empty() && !inputs.cycles.empty()) series[{"ipc", labels}] = ipc_of(inputs);
    }
}

}  // namespace verbstat
