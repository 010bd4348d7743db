#include "loader/sources/uprobe/bypass_search.h"

#include <fcntl.h>

#include <algorithm>

#include "loader/preload/vendor_table.h"

namespace verbstat {
namespace {

using preload::Bypass;

std::vector<std::string> calls_that_give_queue_memory() {
    std::vector<std::string> names;
#define ADD(name, version, bypass)                                                     \
    if ((bypass) == Bypass::mlx5_queue_memory || (bypass) == Bypass::efa_queue_memory) \
        names.emplace_back(#name);
    VS_VENDOR_BYPASSES(ADD)
#undef ADD
    return names;
}

}  // namespace

const std::set<std::string>& BypassSearch::imports_of(const Process& process, const Region& region) {
    const auto [known, is_new] = imports_.try_emplace({region.device, region.inode});
    Fd descriptor = is_new ? process.open_mapped(region, O_RDONLY) : Fd();
    if (!descriptor) return known->second;
    ElfFile file(std::move(descriptor));
    const std::string symbols = file.section(".dynstr");
    for (const std::string& name : calls_that_give_queue_memory()) {
        if (symbols.find(name + '\0') != std::string::npos && !file.exported(name))
            known->second.insert(name);
    }
    return known->second;
}

std::optional<std::string> BypassSearch::find(const Process& process, const AddressSpace& space,
                                              const std::set<ElfFile*>& providers) {
    for (const std::string& name : calls_that_give_queue_memory()) {
        const auto exports = [&](ElfFile* provider) { return provider->exported(name).has_value(); };
        const auto imports = [&](const Region& region) {
            return region.executable && region.inode != 0 && imports_of(process, region).contains(name);
        };
        if (std::ranges::any_of(providers, exports) && std::ranges::any_of(space.regions(), imports))
            return name;
    }
    return std::nullopt;
}

}  // namespace verbstat
