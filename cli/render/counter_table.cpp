#include "cli/render/counter_table.h"

namespace verbstat {

std::string render_counters(const Report& /*report*/, const Labels& /*common*/, const Painter& /*paint*/) {
    return "";
}

}  // namespace verbstat
