// Turns the meter's cells into series.
#pragma once

#include "loader/model/report.h"
#include "loader/sources/cells/namer.h"
#include "loader/sources/kernel/cell_store.h"
#include "loader/sources/kernel/inspector.h"
#include "loader/sources/pmu/meter_plan.h"

namespace verbstat {

class MeterReader {
public:
    MeterReader(const MeterPlan& plan, CellStore cells, const vs_meter_state& meter, Inspector& inspector,
                Namer& namer)
        : plan_(plan), cells_(std::move(cells)), meter_(meter), inspector_(inspector), namer_(namer) {}

    // Looks up new rows' cgroups and callers, while they exist.
    void learn_names(const vs_store_state& state);
    void report(const vs_store_state& state, Snapshot& snapshot);

private:
    Labels owner_labels(const vs_row& row, bool of_verb);
    Labels function_labels(const vs_row& row, const Function& function);
    const KernelSymbol& kernel_caller(uint64_t address);
    void describe_functions(const std::set<uint32_t>& called, Health& health) const;

    const MeterPlan& plan_;
    CellStore cells_;
    const vs_meter_state& meter_;
    Inspector& inspector_;
    Namer& namer_;
    size_t rows_learnt_ = 0;
    std::map<uint64_t, KernelSymbol> kernel_callers_;
};

}  // namespace verbstat
