// From the text of -e to events that can be opened.
#pragma once

#include "loader/events/pmus.h"

namespace verbstat {

// Each list is one -e. An event that is given twice is there once. Throws a TextError.
std::vector<Event> resolve_events(const std::vector<std::string>& lists, const Pmus& pmus);

// Adds those of these that this machine can count, unless they are there already, perhaps with modifiers.
void add_countable(const std::vector<std::string>& names, std::vector<Event>& events);

struct KnownEvent {
    std::string name;
    std::string detail;
};

// What this machine can count. Tracepoints and vendors' names run to thousands, and are there only if `all`.
std::vector<KnownEvent> known_events(const Pmus& pmus, bool all);

}  // namespace verbstat
