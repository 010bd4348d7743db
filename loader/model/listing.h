// What `verbstat list` found.
#pragma once

#include <string>
#include <vector>

namespace verbstat {

struct Listing {
    struct Entry {
        std::string topic;
        std::string name;
        std::string detail;
    };

    std::vector<Entry> entries;
    std::vector<std::string> notes;
};

}  // namespace verbstat
