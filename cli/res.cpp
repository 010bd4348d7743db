#include "cli/res.h"

#include "loader/model/error.h"

namespace verbstat {

void ResRequest::set_words(std::vector<std::string> /*words*/) {}

int run_res(const ResRequest& /*request*/) { throw UsageError("res is not built yet"); }

}  // namespace verbstat
