// Reads the BPF programs' cells through memory mappings. A map system call would make the kernel skip
// kprobe programs on this CPU while it runs.
#pragma once

#include "bpf/store.h"
#include "loader/host/fd.h"
#include "loader/sources/cells/namer.h"
#include "loader/sources/kernel/inspector.h"

namespace verbstat {

class StoreReader {
public:
    StoreReader(const bpf_object* object, const vs_store_config& config, Namer& namer);

    [[nodiscard]] Reading read(const KernelDevices& devices, const vs_store_state& state) const;

    // Data-path calls that have begun and whose return has not been seen.
    [[nodiscard]] uint64_t open_data_path_frames() const;

private:
    [[nodiscard]] Sheets read_cells(const KernelDevices& devices) const;
    [[nodiscard]] Owner owner_of(uint32_t row, const KernelDevices& devices) const;

    Mapping cells_;
    Mapping rows_;
    Mapping frames_;
    Mapping evidence_;
    Mapping qps_;
    uint32_t banks_;
    bool by_cpu_;
    Namer& namer_;
};

}  // namespace verbstat
