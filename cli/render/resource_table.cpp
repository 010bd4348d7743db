#include "cli/render/resource_table.h"

namespace verbstat {

std::string render_resources(const Report& /*report*/, const Labels& /*common*/, const Painter& /*paint*/) {
    return "";
}

}  // namespace verbstat
