#include "loader/preload/callers.h"

#include <fcntl.h>
#include <link.h>

#include <cstring>

#include "loader/preload/segment.h"
#include "loader/preload/table.h"

namespace verbstat::preload {
namespace {

constexpr uint32_t kMostCallers = 4096;

constinit Table<vs_caller_record> callers;
uint32_t caller_count;

int describe(dl_phdr_info* object, size_t /*size*/, void* data) {
    auto& record = *static_cast<vs_caller_record*>(data);
    const uint64_t address = record.address - object->dlpi_addr;
    for (size_t i = 0; i < object->dlpi_phnum; ++i) {
        const auto& part = object->dlpi_phdr[i];
        if (part.p_type != PT_LOAD || address - part.p_vaddr >= part.p_memsz) continue;
        record.address = address;
        std::strncpy(record.file, object->dlpi_name, sizeof record.file - 1);
        if (record.file[0] == '\0')
            raw(SYS_readlinkat, AT_FDCWD, "/proc/self/exe", record.file, sizeof record.file - 1);
        return 1;
    }
    return 0;
}

}  // namespace

uint32_t caller_index(const void* return_address) {
    uint64_t key = 0;
    {
        const Locked locked;
        // A forked child needs records in its own segment.
        key = vs_mix(reinterpret_cast<uint64_t>(return_address),
                     reinterpret_cast<uint64_t>(&segment::header())) |
              2;
        if (const vs_caller_record* known = callers.find(key)) return known->index;
        if (caller_count >= kMostCallers) return VS_QP_OTHER;
    }
    vs_caller_record record{};
    record.address = reinterpret_cast<uint64_t>(return_address);
    dl_iterate_phdr(describe, &record);

    const Locked locked;
    if (const vs_caller_record* known = callers.find(key)) return known->index;
    record.index = VS_QP_OTHER + ++caller_count;
    vs_caller_record* kept = segment::append(record);
    return kept != nullptr && callers.insert(key, kept) ? kept->index : 0;
}

}  // namespace verbstat::preload
