// `verbstat list`
#pragma once

#include "cli/presenter.h"

namespace verbstat {

struct ListRequest {
    std::string topic;                  // empty for events, verbs and series
    std::vector<std::string> patterns;  // globs, or functions
    Format format = Format::table;

    // The first word may be a topic.
    void set_words(std::vector<std::string> words);
};

// Returns the exit status.
int run_list(const ListRequest& request);

}  // namespace verbstat
