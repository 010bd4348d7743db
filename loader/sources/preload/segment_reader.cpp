#include "loader/sources/preload/segment_reader.h"

#include <algorithm>
#include <cstring>

namespace verbstat {
namespace {

uint32_t device_row(uint32_t row) { return std::min(row, VS_MAX_DEVICES); }

uint32_t caller_of(uint64_t key) { return vs_key_kind(key) == vs_kind_object ? vs_key_qp(key) : 0; }

uint64_t key_in_sheet(uint64_t key, bool by_qp) {
    const uint32_t kind = vs_key_kind(key);
    if (kind == vs_kind_object) return vs_key_what(key);
    // A failure's explanation names its QP.
    const bool keeps_qp = by_qp || kind == vs_kind_event || is_failed_operation(key);
    return keeps_qp || vs_key_qp(key) == VS_QP_NONE ? without_row(key)
                                                    : vs_key_what(key) | vs_whose(0, VS_QP_OTHER);
}

}  // namespace

SegmentReader::SegmentReader(std::span<const std::byte> bytes, SegmentOwner owner, bool by_qp, Namer& namer,
                             std::unique_ptr<Vetting> vetting)
    : bytes_(bytes), owner_(std::move(owner)), by_qp_(by_qp), namer_(namer), vetting_(std::move(vetting)) {}

uint64_t SegmentReader::opens_started() const {
    const vs_segment_header* header = header_of(bytes_);
    return header != nullptr ? load(header->opens_started) : 0;
}

const Reading& SegmentReader::read(Vetting::Clock::time_point now) {
    if (const vs_segment_header* header = header_of(bytes_)) {
        update(*header, now);
    } else {
        is_damaged_ = true;
    }
    reading_.lost = lost_;
    if (is_damaged_) ++reading_.lost[vs_loss_unreadable_segments];
    return reading_;
}

void SegmentReader::update(const vs_segment_header& header, Vetting::Clock::time_point now) {
    // Nothing past this is read, though the process may raise it at any moment.
    const size_t used = load(header.used_bytes);
    if (vetting_ && !vetting_->admits(used)) return void(is_damaged_ = true);
    const SegmentRecords added = take_new_records(header, used);
    std::vector<CellChange> changes = find_changes(header, used);
    if (vetting_ && !vetting_->review(changes, now)) return void(is_damaged_ = true);

    // QPs come first, so that their traffic is kept in the order of their records.
    for (const vs_qp_record* record : added.qps) add_qp(*record);
    bind_new_cells(changes);
    for (const CellChange& change : changes) apply(change);
    refresh_qps();
    for (const vs_evidence_record* record : added.evidence) {
        vs_evidence evidence = load_words(record->evidence);
        const uint32_t row = vs_key_row(evidence.key);
        evidence.key -= row;
        reading_.evidence.push_back({owner_of(row, 0), evidence});
    }
    for (size_t cause = 0; cause < lost_.size(); ++cause) {
        const uint64_t shown = load(header.lost[cause]);
        lost_[cause] = vetting_ ? Vetting::held_loss(lost_[cause], shown) : shown;
    }
}

SegmentRecords SegmentReader::take_new_records(const vs_segment_header& header, size_t used) {
    if (parsed_ == 0) {
        const size_t first = load(header.header_bytes);
        if (first < sizeof header || first % VS_RECORD_ALIGN != 0) {
            is_damaged_ = true;
            return {};
        }
        parsed_ = first;
    }
    SegmentRecords added = find_records(bytes_, parsed_, used);
    parsed_ = added.end;
    if (parsed_ != used) is_damaged_ = true;
    for (const vs_device_record* record : added.devices) {
        const uint32_t index = load(record->index);
        if (index < VS_MAX_DEVICES) devices_.try_emplace(index, bounded_text(record->name));
    }
    for (const vs_caller_record* record : added.callers)
        callers_[load(record->index)] =
            namer_.caller(owner_.pid, bounded_text(record->file), load(record->address));
    for (const vs_cells_record* record : added.cells) blocks_.push_back({record});
    return added;
}

std::vector<CellChange> SegmentReader::find_changes(const vs_segment_header& header, size_t used) {
    std::vector<CellChange> changes;
    changes.reserve(blocks_.size() * kCellsOfABlock);
    size_t index = 0;
    for (const Block& block : blocks_) {
        for (size_t i = 0; i < kCellsOfABlock; ++i, ++index) {
            const vs_cell& cell = block.record->cells[i];
            const Slot& slot = block.slots[i];
            const uint64_t key = load(cell.key);
            Amount shown{load(cell.count), load(cell.sum)};
            if (key == 0 || shown.count == 0) shown = {};
            if (shown == slot.amount) continue;
            const bool is_new = slot.key == 0;
            if (!is_new && key != slot.key) {
                is_damaged_ = true;
            } else if (!is_new || is_named(key) || load(header.used_bytes) == used) {
                // Otherwise its device or caller may be among the records that the next reading will find.
                changes.push_back({index, &device_of(vs_key_row(key)), key, slot.amount, shown, is_new});
            }
        }
    }
    return changes;
}

void SegmentReader::apply(const CellChange& change) {
    Slot& slot = blocks_[change.cell / kCellsOfABlock].slots[change.cell % kCellsOfABlock];
    Amount gain = change.shown;
    gain += -change.kept;
    slot.amount = change.shown;
    *slot.sum += gain;
    reading_.queues[slot.queues].activity.edit().add(slot.key, slot.place, gain.count);
}

void SegmentReader::bind_new_cells(const std::vector<CellChange>& changes) {
    std::map<Sheet*, Tally> additions;
    for (const CellChange& change : changes) {
        if (!change.is_new) continue;
        Block& block = blocks_[change.cell / kCellsOfABlock];
        Slot& slot = block.slots[change.cell % kCellsOfABlock];
        const uint32_t row = device_row(vs_key_row(change.key));
        slot.key = change.key;
        slot.sheet = &sheet_of(row, load(block.record->tid), caller_of(slot.key));
        slot.queues = queues_of(row);
        slot.place = reading_.queues[slot.queues].activity.edit().place_of(slot.key);
        additions[slot.sheet].try_emplace(key_in_sheet(slot.key, by_qp_));
    }
    if (additions.empty()) return;
    for (const auto& [sheet, keys] : additions) *sheet += Sheet(keys);
    // That has moved the sums.
    for (Block& block : blocks_) {
        for (Slot& slot : block.slots) {
            if (slot.key != 0) slot.sum = &(*slot.sheet)[key_in_sheet(slot.key, by_qp_)];
        }
    }
}

void SegmentReader::add_qp(const vs_qp_record& record) {
    const vs_qp_facts facts = load_words(record.facts);
    if (facts.number == 0) return;
    const uint32_t index = queues_of(device_row(facts.row));
    qp_records_[index].push_back(&record);
    reading_.queues[index].records.edit().push_back(facts);
    reading_.queues[index].activity.edit().qps.place_of(facts.number);
}

void SegmentReader::refresh_qps() {
    for (size_t index = 0; index < qp_records_.size(); ++index) {
        auto& kept = reading_.queues[index].records;
        for (size_t i = 0; i < kept->size(); ++i) {
            const vs_qp_facts facts = load_words(qp_records_[index][i]->facts);
            if (std::memcmp(&facts, &(*kept)[i], sizeof facts) != 0) kept.edit()[i] = facts;
        }
    }
}

bool SegmentReader::is_named(uint64_t key) const {
    const uint32_t row = device_row(vs_key_row(key));
    return (row == VS_MAX_DEVICES || devices_.contains(row)) &&
           (caller_of(key) == 0 || callers_.contains(caller_of(key)));
}

const std::string& SegmentReader::device_of(uint32_t row) const {
    static const std::string kUnknown = "unknown";
    const auto device = devices_.find(row);
    return device != devices_.end() ? device->second : kUnknown;
}

Owner SegmentReader::owner_of(uint32_t row, uint32_t tid) const {
    return {.device = device_of(row),
            .pid = owner_.pid,
            .tid = tid,
            .comm = bounded_text(reinterpret_cast<const vs_segment_header*>(bytes_.data())->comm),
            .cgroup = owner_.cgroup};
}

uint32_t SegmentReader::queues_of(uint32_t row) {
    const auto [known, is_new] = queues_.try_emplace(row, reading_.queues.size());
    if (is_new) {
        reading_.queues.push_back({owner_of(row, 0)});
        qp_records_.emplace_back();
    }
    return known->second;
}

Sheet& SegmentReader::sheet_of(uint32_t row, uint32_t tid, uint32_t caller) {
    if (!callers_.contains(caller)) caller = 0;
    Sheet*& known = sheets_[{row, tid, caller}];
    if (known != nullptr) return *known;
    Owner owner = owner_of(row, tid);
    if (caller != 0) owner.caller = callers_[caller];
    known = &reading_.sheets[owner];
    return *known;
}

}  // namespace verbstat
