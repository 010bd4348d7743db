#include "loader/sources/preload/segment_records.h"

namespace verbstat {
namespace {

// False if it is too short for its type.
template <class Record>
bool file_under(std::vector<const Record*>& list, const vs_record* record, size_t size) {
    if (size < sizeof(Record)) return false;
    list.push_back(reinterpret_cast<const Record*>(record));
    return true;
}

bool file_record(SegmentRecords& found, const vs_record* record, size_t size) {
    switch (load(record->type)) {
        case vs_record_device: return file_under(found.devices, record, size);
        case vs_record_caller: return file_under(found.callers, record, size);
        case vs_record_cells: return file_under(found.cells, record, size);
        case vs_record_evidence: return file_under(found.evidence, record, size);
        case vs_record_qp: return file_under(found.qps, record, size);
        default: return true;
    }
}

}  // namespace

const vs_segment_header* header_of(std::span<const std::byte> bytes) {
    const auto* header = reinterpret_cast<const vs_segment_header*>(bytes.data());
    const bool known = bytes.size() >= sizeof *header && load(header->magic) == VS_SEGMENT_MAGIC &&
                       load(header->version) == VS_SEGMENT_VERSION;
    return known ? header : nullptr;
}

SegmentRecords find_records(std::span<const std::byte> bytes, size_t begin, size_t end) {
    SegmentRecords found{.end = begin};
    while (end <= bytes.size() && found.end + sizeof(vs_record) <= end) {
        const auto* record = reinterpret_cast<const vs_record*>(&bytes[found.end]);
        const size_t size = load(record->bytes);
        if (size == 0 || size % VS_RECORD_ALIGN != 0 || size > end - found.end ||
            !file_record(found, record, size))
            break;
        found.end += size;
    }
    return found;
}

}  // namespace verbstat
