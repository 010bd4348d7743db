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

}  // namespace
}  // namespace verbstat::preload
