// Reads the BPF programs' cells through memory mappings. A map system call would make the kernel skip
// kprobe programs on this CPU while it runs.
#pragma once

#include "bpf/store.h"
#include "loader/host/fd.h"
#include "loader/sources/cells/sheet.h"
#include "loader/sources/kernel/inspector.h"

namespace verbstat {

class StoreReader {
public:
    StoreReader(const bpf_map* cells, const bpf_map* rows, const bpf_map* frames, uint32_t banks);

    [[nodiscard]] Sheets read(const KernelDevices& devices, bool by_cpu) const;

    // Data-path calls that have begun and whose return has not been seen.
    [[nodiscard]] uint64_t open_data_path_frames() const;

private:
    [[nodiscard]] Owner owner_of(uint32_t row, const KernelDevices& devices) const;

    Mapping cells_;
    Mapping rows_;
    Mapping frames_;
    uint32_t banks_;
};

}  // namespace verbstat
