// `verbstat counters`
#pragma once

#include "cli/presenter.h"

namespace verbstat {

struct CountersRequest {
    Presentation presentation;

    // The words that no option took.
    void set_words(std::vector<std::string> words);
};

// Returns the exit status.
int run_counters(const CountersRequest& request);

}  // namespace verbstat
