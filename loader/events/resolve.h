// From the text of -e to events that can be opened.
#pragma once

#include "loader/events/pmus.h"

namespace verbstat {

// Each list is one -e. An event that is given twice is there once. Throws a TextError.
std::vector<Event> resolve_events(const std::vector<std::string>& lists, const Pmus& pmus);

// Nothing, and quickly, unless it is one event that this machine can count.
std::optional<Event> countable_event(const std::string& name, const Pmus& pmus);

struct KnownEvent {
    std::string name;
    std::string detail;
};

// What this machine can count. Tracepoints and vendors' names run to thousands, and are there only if `all`.
std::vector<KnownEvent> known_events(const Pmus& pmus, bool all);

}  // namespace verbstat
