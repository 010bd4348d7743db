#include "loader/sources/preload/segment_reader.h"

#include <algorithm>

#include "loader/preload/layout.h"

namespace verbstat {
namespace {

const vs_segment_header* header_of(std::span<const std::byte> bytes) {
    const auto* header = reinterpret_cast<const vs_segment_header*>(bytes.data());
    const bool known = bytes.size() >= sizeof *header && load(header->magic) == VS_SEGMENT_MAGIC &&
                       load(header->version) == VS_SEGMENT_VERSION;
    return known ? header : nullptr;
}

class Parser {
public:
    Parser(std::span<const std::byte> bytes, const vs_segment_header& header, const SegmentOwner& owner,
           Namer& namer, std::optional<size_t> used)
        : bytes_(bytes),
          end_(used.value_or(load(header.used_bytes))),
          is_cut_(used),
          header_(header),
          owner_(owner),
          namer_(namer),
          comm_(bounded_text(header.comm)) {}

    Reading run() {
        for (size_t cause = 0; cause < reading_.lost.size(); ++cause)
            reading_.lost[cause] = load(header_.lost[cause]);
        // A device may be recorded after the block of cells that comes to count for it.
        const bool whole = walk<vs_device_record>([&](const auto& record) { read_device(record); });
        walk<vs_caller_record>([&](const auto& record) { read_caller(record); });
        walk<vs_cells_record>([&](const auto& record) { read_cells(record); });
        walk<vs_evidence_record>([&](const auto& record) {
            vs_evidence evidence = load_words(record.evidence);
            const uint32_t row = vs_key_row(evidence.key);
            evidence.key -= row;
            reading_.evidence.push_back({owner_of(row, 0), evidence});
        });
        walk<vs_qp_record>([&](const auto& record) {
            const vs_qp_facts facts = load_words(record.facts);
            reading_.qps.push_back({owner_of(facts.row, 0), facts});
        });
        if (!whole) ++reading_.lost[vs_loss_unreadable_segments];
        return std::move(reading_);
    }

private:
    template <class Record, class Visit>
    bool walk(Visit visit) {
        const size_t end = end_;
        size_t offset = load(header_.header_bytes);
        if (end > bytes_.size() || offset < sizeof header_ || offset % VS_RECORD_ALIGN != 0) return false;
        while (offset + sizeof(vs_record) <= end) {
            const auto* record = reinterpret_cast<const vs_record*>(&bytes_[offset]);
            const size_t size = load(record->bytes);
            if (size == 0 || size % VS_RECORD_ALIGN != 0 || size > end - offset) return false;
            if (load(record->type) == Record::kType) {
                if (size < sizeof(Record)) return false;
                visit(*reinterpret_cast<const Record*>(record));
            }
            offset += size;
        }
        return offset == end;
    }

    void read_device(const vs_device_record& record) {
        const uint32_t index = load(record.index);
        if (index < VS_MAX_DEVICES) devices_[index] = bounded_text(record.name);
    }

    void read_caller(const vs_caller_record& record) {
        callers_[load(record.index)] =
            namer_.caller(owner_.pid, bounded_text(record.file), load(record.address));
    }

    [[nodiscard]] Owner owner_of(uint32_t row, uint32_t tid) const {
        const auto device = devices_.find(row);
        return {.device = device != devices_.end() ? device->second : "unknown",
                .pid = owner_.pid,
                .tid = tid,
                .comm = comm_,
                .cgroup = owner_.cgroup};
    }

    Sheet& sheet(uint32_t row, uint32_t tid, uint32_t caller) {
        if (!callers_.contains(caller)) caller = 0;
        Sheet*& known = sheets_[{row, tid, caller}];
        if (known != nullptr) return *known;
        Owner owner = owner_of(row, tid);
        if (caller != 0) owner.caller = callers_[caller];
        known = &reading_.sheets[owner];
        return *known;
    }

    void read_cells(const vs_cells_record& record) {
        const uint32_t tid = load(record.tid);
        for (const vs_cell& cell : record.cells) {
            const uint64_t key = load(cell.key);
            const Amount amount{load(cell.count), load(cell.sum)};
            if (key == 0 || amount.count == 0) continue;
            const bool of_object = vs_key_kind(key) == vs_kind_object;
            const uint32_t row = std::min(vs_key_row(key), VS_MAX_DEVICES);
            const uint32_t caller = of_object ? vs_key_qp(key) : 0;
            const bool is_named = (row == VS_MAX_DEVICES || devices_.contains(row)) &&
                                  (caller == 0 || callers_.contains(caller));
            if (is_named || !is_cut_)
                sheet(row, tid, caller)[of_object ? vs_key_what(key) : without_row(key)] += amount;
        }
    }

    std::span<const std::byte> bytes_;
    size_t end_;
    bool is_cut_;
    const vs_segment_header& header_;
    const SegmentOwner& owner_;
    Namer& namer_;
    std::string comm_;
    std::map<uint32_t, std::string> devices_;
    std::map<uint32_t, std::string> callers_{{VS_QP_OTHER, "other"}};
    std::map<std::array<uint32_t, 3>, Sheet*> sheets_;
    Reading reading_;
};

}  // namespace

Reading read_segment(std::span<const std::byte> bytes, const SegmentOwner& owner, Namer& namer,
                     std::optional<size_t> used) {
    if (const vs_segment_header* header = header_of(bytes))
        return Parser(bytes, *header, owner, namer, used).run();
    Reading nothing;
    nothing.lost[vs_loss_unreadable_segments] = 1;
    return nothing;
}

size_t used_bytes(std::span<const std::byte> bytes) {
    const vs_segment_header* header = header_of(bytes);
    return header != nullptr ? load(header->used_bytes) : 0;
}

uint64_t opens_started(std::span<const std::byte> bytes) {
    const vs_segment_header* header = header_of(bytes);
    return header != nullptr ? load(header->opens_started) : 0;
}

}  // namespace verbstat
