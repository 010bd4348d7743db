#include "loader/sources/cells/sheet.h"

namespace verbstat {
namespace {

bool has_life(uint64_t key) {
    return vs_key_kind(key) == vs_kind_object || vs_key_kind(key) == vs_kind_destination;
}

// What is alive by these cells, as cells of the given life.
Sheet alive(const Sheet& sheet, vs_life life) {
    Sheet left;
    for (const auto& [key, amount] : sheet) {
        if (!has_life(key) || (vs_key_b(key) & vs_life_untracked) != 0) continue;
        Amount& open = left[vs_what(vs_key_kind(key), vs_key_a(key), life) | (key - vs_key_what(key))];
        switch (vs_key_b(key)) {
            case vs_life_created:
            case vs_life_inherited: open += amount; break;
            case vs_life_resized: open.sum += amount.sum; break;
            default: open += -amount;
        }
    }
    std::erase_if(left, [](const auto& cell) { return static_cast<int64_t>(cell.second.count) <= 0; });
    return left;
}

void add(Sheets& sheets, const Sheets& more) {
    for (const auto& [owner, sheet] : more) {
        Sheet& mine = sheets[owner];
        for (const auto& [key, amount] : sheet) mine[key] += amount;
    }
}

}  // namespace

bool has_live_objects(const Sheet& sheet) { return !alive(sheet, vs_life_created).empty(); }

Reading& Reading::operator+=(const Reading& other) {
    add(sheets, other.sheets);
    add(before, other.before);
    for (size_t cause = 0; cause < lost.size(); ++cause) lost[cause] += other.lost[cause];
    evidence.insert(evidence.end(), other.evidence.begin(), other.evidence.end());
    qps.insert(qps.end(), other.qps.begin(), other.qps.end());
    return *this;
}

void Reading::reap_leftovers() {
    for (auto& [owner, sheet] : sheets) {
        for (const auto& [key, amount] : alive(sheet, vs_life_reaped)) sheet[key] += amount;
    }
    for (QueuePair& qp : qps) qp.facts.open = 0;
}

void Reading::change_owners(const std::function<void(Owner&)>& change) {
    for (Sheets* all : {&sheets, &before}) {
        Sheets relabelled;
        for (const auto& [known, sheet] : *all) {
            Owner owner = known;
            change(owner);
            add(relabelled, {{owner, sheet}});
        }
        *all = std::move(relabelled);
    }
    for (Evidence& record : evidence) change(record.owner);
    for (QueuePair& qp : qps) change(qp.owner);
}

void Reading::leave_out_before() {
    for (const auto& [owner, earlier] : before) {
        Sheet& sheet = sheets[owner];
        for (const auto& [key, amount] : earlier) sheet[key] += -amount;
        for (const auto& [key, amount] : alive(earlier, vs_life_inherited)) sheet[key] += amount;
    }
    before.clear();
}

}  // namespace verbstat
