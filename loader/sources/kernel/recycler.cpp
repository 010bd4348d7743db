#include "loader/sources/kernel/recycler.h"

#include <bpf/bpf.h>

namespace verbstat {
namespace {

// A consumer that keeps making QPs would otherwise have cells for each for ever.
constexpr size_t kMostCellsOfARow = 1 << 16;

}  // namespace

Recycler::Recycler(const bpf_object* object, const vs_store_config& config, vs_store_state& state)
    : object_(object),
      config_(config),
      state_(state),
      cells_(map_array(object, "cells", true)),
      rows_(map_array(object, "rows", true)),
      free_rows_(map_array(object, "free_rows", true)),
      records_(map_array(object, "evidence", true)) {}

std::span<vs_cell> Recycler::half(uint32_t which) const {
    const size_t first = size_t{config_.banks} * config_.bank_cells + size_t{which} * config_.shared_cells;
    return {cells_.writable<vs_cell>() + first, config_.shared_cells};
}

uint32_t Recycler::pid_of(uint32_t row) const {
    return (row & VS_ROW_LISTED) != 0 ? rows_.as<vs_row>()[row & ~VS_ROW_LISTED].pid : 0;
}

std::set<uint32_t> Recycler::turn() {
    const uint32_t current = state_.half;
    for (vs_cell& cell : half(1 - current)) {
        if (cell.key == 0) continue;
        Tally& sheet = sheets_[vs_key_row(cell.key)];
        uint64_t key = without_row(cell.key);
        if (vs_key_qp(key) != VS_QP_NONE && sheet.size() >= kMostCellsOfARow && !sheet.contains(key))
            key = vs_key_what(key) | vs_whose(0, VS_QP_OTHER);
        sheet[key] += {cell.count, cell.sum};
        cell = {};
    }
    take_evidence();
    __atomic_store_n(&state_.half, 1 - current, __ATOMIC_SEQ_CST);

    std::set<uint32_t> busy;
    for (const vs_cell& cell : half(current)) {
        if (const uint64_t key = load(cell.key)) busy.insert(pid_of(vs_key_row(key)));
    }
    for (const auto& [row, sheet] : sheets_) {
        if (has_live_objects(Sheet(sheet))) busy.insert(pid_of(row));
    }
    return busy;
}

// A failure that is recorded during this loses its evidence, and not its count.
void Recycler::take_evidence() {
    const std::span records(records_.writable<vs_evidence>(),
                            std::min<size_t>(load(state_.evidence_used), VS_MAX_EVIDENCE));
    for (vs_evidence& record : records) {
        if (record.key != 0 && evidence_.size() < kMostCellsOfARow) evidence_.try_emplace(record.key, record);
        record = {};
    }
    __atomic_store_n(&state_.evidence_used, 0, __ATOMIC_SEQ_CST);
}

void Recycler::forget(const std::set<uint32_t>& pids) {
    const int index = bpf_object__find_map_fd_by_name(object_, "row_index");
    const std::span rows(rows_.writable<vs_row>(), std::min(load(state_.rows_used), config_.max_rows));
    std::set<uint32_t> freed;
    for (uint32_t i = 0; i < rows.size(); ++i) {
        if (!pids.contains(rows[i].pid)) continue;
        bpf_map_delete_elem(index, &rows[i]);
        rows[i].pid = 0;
        freed.insert(i | VS_ROW_LISTED);
        sheets_.erase(i | VS_ROW_LISTED);
    }
    std::erase_if(evidence_, [&](const auto& record) { return freed.contains(vs_key_row(record.first)); });
    if (config_.by_process != 0 && !freed.empty()) forget_destinations(freed);
    for (const uint32_t row : freed) {
        free_rows_.writable<uint64_t>()[state_.rows_freed % config_.max_rows] = row & ~VS_ROW_LISTED;
        __atomic_add_fetch(&state_.rows_freed, 1, __ATOMIC_RELEASE);
    }
}

// Only where each process has destinations of its own is it certain that no handle will come to one again.
void Recycler::forget_destinations(const std::set<uint32_t>& rows) const {
    const int map = bpf_object__find_map_fd_by_name(object_, "destinations");
    std::vector<uint64_t> unused;
    uint64_t tag = 0;
    for (const uint64_t* after = nullptr; bpf_map_get_next_key(map, after, &tag) == 0; after = &tag) {
        vs_live_destination destination{};
        if (bpf_map_lookup_elem(map, &tag, &destination) == 0 && rows.contains(destination.row))
            unused.push_back(tag);
    }
    for (const uint64_t key : unused) bpf_map_delete_elem(map, &key);
}

}  // namespace verbstat
