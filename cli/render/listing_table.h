// A listing for a person to read.
#pragma once

#include "loader/model/listing.h"

namespace verbstat {

std::string render_table(const Listing& listing, bool colour);

}  // namespace verbstat
