// Sizes at which the fake provider runs out of some resource of its own, whatever the memlock limit is.
#pragma once

#include <cstddef>

namespace fake {

constexpr size_t exhausting_region = 40960;
constexpr int exhausting_cq = 333;

}  // namespace fake
