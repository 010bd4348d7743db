#include "cli/serve.h"

namespace verbstat {

void ServeRequest::set_words(std::vector<std::string> /*words*/) {}

int run_serve(const ServeRequest& /*request*/) { throw UsageError("serve is not built yet"); }

}  // namespace verbstat
