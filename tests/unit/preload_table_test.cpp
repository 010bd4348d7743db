#include "loader/preload/completion_cells.h"
#include "loader/preload/table.h"
#include "tests/unit/support.h"

namespace verbstat::preload {
namespace {

PROPERTY(PreloadTable, AgreesWithAMapAndDisposesOfEachValueOnce, (const std::vector<uint8_t>& steps)) {
    const Locked locked;
    Table<int> table;
    std::map<uint64_t, int*> model;
    std::vector<int> disposals(steps.size());
    const auto dispose = [](int* value) { ++*value; };
    size_t inserted = 0;
    for (const uint8_t step : steps) {
        const uint64_t key = 64 * (1 + step % 50);
        if (model.erase(key) != 0) {
            table.erase(key);
        } else {
            RC_ASSERT(table.insert(key, model[key] = &disposals[inserted++], dispose));
        }
    }
    for (uint64_t key = 64; key <= 64 * 50; key += 64)
        RC_ASSERT(table.find(key) == (model.contains(key) ? model[key] : nullptr));
    table.clear(dispose);
    for (size_t i = 0; i < inserted; ++i) RC_ASSERT(disposals[i] == 1);
}

// As the library uses it, but growing whenever it asks to. Returns whether the cell was at hand.
bool meet_completion(CompletionCells& cells, uint32_t qp, uint32_t opcode, vs_cell* own) {
    vs_cell* found = nullptr;
    if (cells.find(vs_qp(qp), opcode, found)) {
        EXPECT_EQ(found, own);
        return true;
    }
    cells.keep(vs_qp(qp), opcode, own);
    if (cells.is_crowded()) cells.grow();
    return false;
}

PROPERTY(CompletionCells, NeverGivesAnotherKindsCell, (const std::vector<uint8_t>& steps, uint16_t spacing)) {
    const Locked locked;
    constexpr std::array<uint32_t, 8> kOpcodes{0, 1, 2, 3, 4, 128, 129, ~0U};
    CompletionCells cells;
    std::map<std::pair<uint32_t, uint32_t>, vs_cell> model;
    for (int pass = 0; pass < 3; ++pass) {
        for (const uint8_t step : steps) {
            const uint32_t qp = step / 8 * spacing, opcode = kOpcodes[step % 8];
            meet_completion(cells, qp, opcode, &model[{qp, opcode}]);
        }
    }
    cells.clear();
}

TEST(CompletionCells, ComesToHoldTheUsualOpcodesOfTenThousandQps) {
    const Locked locked;
    constexpr std::array<uint32_t, 4> kOpcodes{0, 1, 2, 128};
    CompletionCells cells;
    std::vector<vs_cell> own(10'000 * kOpcodes.size());
    size_t at_hand = 0;
    for (int pass = 0; pass < 4; ++pass) {
        at_hand = 0;
        for (uint32_t i = 0; i < own.size(); ++i)
            at_hand += meet_completion(cells, 17 + i / 4, kOpcodes[i % 4], &own[i]) ? 1 : 0;
    }
    EXPECT_EQ(at_hand, own.size());
    cells.clear();
}

TEST(CompletionCells, DoesNotGrowForAClashThatNoSizeWouldEnd) {
    const Locked locked;
    CompletionCells cells;
    cells.grow();
    vs_cell cell{};
    for (int i = 0; i < 100; ++i) {
        cells.keep(vs_qp(1), 4, &cell);
        cells.keep(vs_qp(2), 0, &cell);
    }
    EXPECT_FALSE(cells.is_crowded());
    cells.clear();
}

}  // namespace
}  // namespace verbstat::preload
