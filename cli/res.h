// `verbstat res`
#pragma once

#include "cli/presenter.h"

namespace verbstat {

struct ResRequest {
    Presentation presentation;

    // The words that no option took.
    void set_words(std::vector<std::string> words);
};

// Returns the exit status.
int run_res(const ResRequest& request);

}  // namespace verbstat
