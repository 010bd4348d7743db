#include "loader/sources/cells/ownership.h"

#include <set>
#include <utility>

namespace verbstat {

Owned assign_owners(Sheets preload, const Sheets& kernel, const PreloadedProcesses& preloaded) {
    std::set<std::pair<std::string, uint32_t>> kernel_objects;
    std::map<uint32_t, uint64_t> opens;
    std::map<uint32_t, std::string> names;
    for (const auto& [owner, sheet] : kernel) {
        if (owner.kernel) continue;
        for (const auto& [key, amount] : sheet) {
            if (vs_key_kind(key) == vs_kind_object) kernel_objects.emplace(owner.device, vs_key_a(key));
            if (vs_key_what(key) != vs_what(vs_kind_calls, vs_verb_open_device, 0) || owner.pid == 0 ||
                !owner.followed)
                continue;
            opens[owner.pid] += amount.count;
            names[owner.pid] = owner.comm;
        }
    }

    Owned owned{std::move(preload), {}};
    for (auto& [owner, sheet] : owned.sheets) {
        std::erase_if(sheet, [&, &device = owner.device](const auto& cell) {
            return vs_key_kind(cell.first) == vs_kind_object &&
                   kernel_objects.contains({device, vs_key_a(cell.first)});
        });
    }
    for (const auto& [owner, sheet] : kernel) {
        const bool has_library = !owner.kernel && preloaded.contains(owner.pid);
        for (const auto& [key, amount] : sheet) {
            if (!has_library || vs_key_kind(key) == vs_kind_object) owned.sheets[owner][key] += amount;
        }
    }
    for (const auto& [pid, count] : opens) {
        const auto library = preloaded.find(pid);
        if (library == preloaded.end() || library->second < count) owned.unreached[pid] = names[pid];
    }
    return owned;
}

}  // namespace verbstat
