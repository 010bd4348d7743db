#include "loader/sources/kernel/store_reader.h"

#include <span>

namespace verbstat {
namespace {

Mapping map_array(const bpf_map* map) {
    return {bpf_map__fd(map), size_t{bpf_map__value_size(map)} * bpf_map__max_entries(map), MAP_SHARED};
}

template <class T>
std::span<const T> elements(const Mapping& mapping) {
    return {mapping.as<T>(), mapping.size() / sizeof(T)};
}

}  // namespace

StoreReader::StoreReader(const bpf_map* cells, const bpf_map* rows, const bpf_map* frames, uint32_t banks)
    : cells_(map_array(cells)), rows_(map_array(rows)), frames_(map_array(frames)), banks_(banks) {}

Owner StoreReader::owner_of(uint32_t row, const KernelDevices& devices) const {
    vs_row listed{};
    listed.device = row & VS_ROW_DEVICE;
    listed.kernel = (row & VS_ROW_KERNEL) != 0 ? 1 : 0;
    listed.cpu = VS_NO_CPU;
    if ((row & VS_ROW_LISTED) != 0) listed = elements<vs_row>(rows_)[row & ~VS_ROW_LISTED];

    const auto device = devices.find(listed.device);
    // A device in another network namespace, or one that came and went between two readings, has no name
    // here.
    Owner owner{device != devices.end() ? device->second.name : "#" + std::to_string(listed.device),
                listed.kernel != 0, listed.pid, listed.tid, bounded_text(listed.comm)};
    if (listed.cpu != VS_NO_CPU) owner.cpu = listed.cpu;
    owner.followed = listed.followed != 0;
    return owner;
}

Sheets StoreReader::read(const KernelDevices& devices, bool by_cpu) const {
    Sheets sheets;
    std::map<std::pair<uint32_t, size_t>, Sheet*> known;
    const auto cells = elements<vs_cell>(cells_);
    for (size_t i = 0; i < cells.size(); ++i) {
        const uint64_t key = load(cells[i].key);
        if (key == 0) continue;
        const size_t bank = by_cpu ? std::min<size_t>(i / VS_BANK_CELLS, banks_) : banks_;
        Sheet*& sheet = known[{vs_key_row(key), bank}];
        if (sheet == nullptr) {
            Owner owner = owner_of(vs_key_row(key), devices);
            if (bank < banks_) owner.cpu = bank;
            sheet = &sheets[owner];
        }
        (*sheet)[without_row(key)] += {load(cells[i].count), load(cells[i].sum)};
    }
    return sheets;
}

uint64_t StoreReader::open_data_path_frames() const {
    uint64_t open = 0;
    for (const vs_frame_set& set : elements<vs_frame_set>(frames_)) {
        for (size_t way = 0; way < VS_FRAME_WAYS; ++way) {
            const vs_frame& frame = set.frames[way];
            if (load(set.keys[way]) != 0 && load(frame.state) == vs_frame_open &&
                vs_is_data_path(load(frame.verb)) != 0)
                ++open;
        }
    }
    return open;
}

}  // namespace verbstat
