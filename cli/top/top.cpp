#include "cli/top.h"

namespace verbstat {

void TopRequest::set_words(std::vector<std::string> /*words*/) {}

int run_top(const TopRequest& /*request*/) { throw UsageError("top is not built yet"); }

}  // namespace verbstat
