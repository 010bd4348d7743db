#include "loader/host/address_space.h"

#include <fcntl.h>

#include <algorithm>

namespace verbstat {

const Region* AddressSpace::region_at(uint64_t address) const {
    const auto found = std::partition_point(regions_.begin(), regions_.end(),
                                            [&](const Region& region) { return region.end <= address; });
    return found != regions_.end() && found->start <= address ? &*found : nullptr;
}

bool AddressSpace::read(uint64_t address, void* into, size_t bytes) const {
    for (const uint64_t end : {address, address + bytes - 1}) {
        const Region* region = region_at(end);
        if (region == nullptr ||
            (region->path.starts_with("/dev/") && !region->path.starts_with("/dev/shm/") &&
             !region->path.starts_with("/dev/zero") && !region->path.starts_with("/dev/hugepages")))
            return false;
    }
    return pread(memory_.get(), into, bytes, static_cast<off_t>(address)) == static_cast<ssize_t>(bytes);
}

ElfFile* AddressSpace::file_of(const Region& region) {
    if (!region.executable || region.inode == 0) return nullptr;
    const ElfFiles::key_type key{region.device, region.inode};
    if (const auto known = files_.find(key); known != files_.end()) return &known->second;
    Fd file = process_.open_mapped(region, O_RDONLY);
    return file ? &files_.try_emplace(key, std::move(file)).first->second : nullptr;
}

std::optional<CodePlace> AddressSpace::code_at(uint64_t address) {
    const Region* region = region_at(address);
    ElfFile* file = region != nullptr ? file_of(*region) : nullptr;
    const auto in_file =
        file != nullptr ? file->address_at(address - region->start + region->offset) : std::nullopt;
    return in_file ? std::optional(CodePlace{file, *in_file, address - *in_file}) : std::nullopt;
}

std::optional<CodePlace> AddressSpace::function_at(uint64_t address) {
    const auto place = code_at(address);
    const auto function = place ? place->file->function_around(place->address) : std::nullopt;
    return function && function->start == place->address ? place : std::nullopt;
}

void AddressSpace::add_place_in(const Region& region, std::vector<CodePlace>& places) {
    // Some linkers start the code in the middle of a page, after other things.
    auto place = code_at(region.start + (region.end - region.start) / 2);
    if (!place) place = code_at(region.start);
    if (place) places.push_back(*place);
}

std::vector<CodePlace> AddressSpace::libraries(const std::string& prefix) {
    std::vector<CodePlace> found;
    for (const Region& region : regions_) {
        if (region.executable && region.file_name().starts_with(prefix)) add_place_in(region, found);
    }
    return found;
}

std::vector<CodePlace> AddressSpace::known_libraries() {
    std::vector<CodePlace> found;
    for (const Region& region : regions_) {
        if (region.executable && files_.contains({region.device, region.inode})) add_place_in(region, found);
    }
    return found;
}

}  // namespace verbstat
