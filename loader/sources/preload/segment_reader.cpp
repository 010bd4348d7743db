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
    Parser(std::span<const std::byte> bytes, const vs_segment_header& header, uint32_t pid)
        : bytes_(bytes), header_(header), pid_(pid), comm_(bounded_text(header.comm)) {}

    Reading run() {
        for (size_t cause = 0; cause < reading_.lost.size(); ++cause)
            reading_.lost[cause] = load(header_.lost[cause]);
        // A device may be recorded after the block of cells that comes to count for it.
        const bool whole = walk<vs_device_record>([&](const auto& record) { read_device(record); });
        walk<vs_cells_record>([&](const auto& record) { read_cells(record); });
        if (!whole) ++reading_.lost[vs_loss_unreadable_segments];
        return std::move(reading_);
    }

private:
    template <class Record, class Visit>
    bool walk(Visit visit) {
        const size_t end = load(header_.used_bytes);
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

    Sheet& sheet(uint32_t row, uint32_t tid) {
        Sheet*& known = sheets_[{row, tid}];
        if (known != nullptr) return *known;
        const auto device = devices_.find(row);
        known = &reading_.sheets[Owner{device != devices_.end() ? device->second : "unknown", false, pid_,
                                       tid, comm_}];
        return *known;
    }

    void read_cells(const vs_cells_record& record) {
        const uint32_t tid = load(record.tid);
        for (const vs_cell& cell : record.cells) {
            const uint64_t key = load(cell.key);
            const Amount amount{load(cell.count), load(cell.sum)};
            if (key != 0 && amount.count != 0)
                sheet(std::min(vs_key_row(key), VS_MAX_DEVICES), tid)[without_row(key)] += amount;
        }
    }

    std::span<const std::byte> bytes_;
    const vs_segment_header& header_;
    uint32_t pid_;
    std::string comm_;
    std::map<uint32_t, std::string> devices_;
    std::map<std::pair<uint32_t, uint32_t>, Sheet*> sheets_;
    Reading reading_;
};

}  // namespace

Reading read_segment(std::span<const std::byte> bytes, uint32_t pid) {
    if (const vs_segment_header* header = header_of(bytes)) return Parser(bytes, *header, pid).run();
    Reading nothing;
    nothing.lost[vs_loss_unreadable_segments] = 1;
    return nothing;
}

uint64_t opens_started(std::span<const std::byte> bytes) {
    const vs_segment_header* header = header_of(bytes);
    return header != nullptr ? load(header->opens_started) : 0;
}

void reap_leftovers(Sheets& sheets) {
    for (auto& [owner, sheet] : sheets) {
        Sheet left;
        for (const auto& [key, amount] : sheet) {
            if (vs_key_kind(key) != vs_kind_object) continue;
            Amount& open =
                left[vs_what(vs_kind_object, vs_key_a(key), vs_life_reaped) | (key - vs_key_what(key))];
            switch (vs_key_b(key)) {
                case vs_life_created: open += amount; break;
                case vs_life_resized: open.sum += amount.sum; break;
                default: open += {-amount.count, -amount.sum};
            }
        }
        for (const auto& [key, amount] : left) {
            if (static_cast<int64_t>(amount.count) > 0) sheet[key] += amount;
        }
    }
}

}  // namespace verbstat
