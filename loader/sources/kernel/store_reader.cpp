#include "loader/sources/kernel/store_reader.h"

#include <span>

namespace verbstat {
namespace {

Mapping map_array(const bpf_object* object, const char* name) {
    const bpf_map* map = bpf_object__find_map_by_name(object, name);
    return {bpf_map__fd(map), size_t{bpf_map__value_size(map)} * bpf_map__max_entries(map), MAP_SHARED};
}

template <class T>
std::span<const T> elements(const Mapping& mapping, size_t most = SIZE_MAX) {
    return {mapping.as<T>(), std::min(mapping.size() / sizeof(T), most)};
}

}  // namespace

StoreReader::StoreReader(const bpf_object* object, const vs_store_config& config, Namer& namer)
    : cells_(map_array(object, "cells")),
      rows_(map_array(object, "rows")),
      frames_(map_array(object, "frames")),
      evidence_(map_array(object, "evidence")),
      qps_(map_array(object, "qps")),
      banks_(config.banks),
      by_cpu_(config.by_cpu != 0),
      namer_(namer) {}

Owner StoreReader::owner_of(uint32_t row, const KernelDevices& devices) const {
    vs_row listed{};
    listed.device = row & VS_ROW_DEVICE;
    listed.kernel = (row & VS_ROW_KERNEL) != 0 ? 1 : 0;
    listed.followed = (row & VS_ROW_FOLLOWED) != 0 ? 1 : 0;
    listed.cpu = VS_NO_CPU;
    if ((row & VS_ROW_LISTED) != 0) listed = elements<vs_row>(rows_)[row & ~VS_ROW_LISTED];

    const auto device = devices.find(listed.device);
    // A device in another network namespace, or one that came and went between two readings, has no name
    // here.
    Owner owner{device != devices.end() ? device->second.name : "#" + std::to_string(listed.device),
                listed.kernel != 0, listed.pid, listed.tid, bounded_text(listed.comm)};
    if (listed.cpu != VS_NO_CPU) owner.cpu = listed.cpu;
    owner.followed = listed.followed != 0;
    owner.cgroup = namer_.cgroup(listed.cgroup);
    owner.caller = namer_.caller(listed.pid, listed.caller);
    return owner;
}

Reading StoreReader::read(const KernelDevices& devices, const vs_store_state& state) const {
    Reading reading{read_cells(devices)};
    for (size_t cause = 0; cause < reading.lost.size(); ++cause)
        reading.lost[cause] = load(state.lost[cause]);
    for (const vs_evidence& record : elements<vs_evidence>(evidence_, load(state.evidence_used))) {
        vs_evidence evidence = load_words(record);
        const uint32_t row = vs_key_row(evidence.key);
        evidence.key -= row;
        if (evidence.key != 0) reading.evidence.push_back({owner_of(row, devices), evidence});
    }
    for (const vs_qp_facts& record : elements<vs_qp_facts>(qps_, load(state.qps_used))) {
        if (load(record.number) != 0)
            reading.qps.push_back({owner_of(record.row, devices), load_words(record)});
    }
    return reading;
}

Sheets StoreReader::read_cells(const KernelDevices& devices) const {
    Sheets sheets;
    std::map<std::pair<uint32_t, size_t>, Sheet*> known;
    const auto cells = elements<vs_cell>(cells_);
    for (size_t i = 0; i < cells.size(); ++i) {
        const uint64_t key = load(cells[i].key);
        if (key == 0) continue;
        const size_t bank = by_cpu_ ? std::min<size_t>(i / VS_BANK_CELLS, banks_) : banks_;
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
