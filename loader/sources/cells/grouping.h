// Which labels a report splits its series by.
#pragma once

#include "loader/model/series.h"
#include "loader/sources/cells/sheet.h"

namespace verbstat {

struct Grouping {
    bool process = false;
    bool thread = false;
    bool cpu = false;

    [[nodiscard]] Labels labels(const Owner& owner) const;
};

}  // namespace verbstat
