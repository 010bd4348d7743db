#include "cli/counters.h"

#include "loader/model/error.h"

namespace verbstat {

void CountersRequest::set_words(std::vector<std::string> /*words*/) {}

int run_counters(const CountersRequest& /*request*/) { throw UsageError("counters is not built yet"); }

}  // namespace verbstat
