// Numbers and outside text, as a person reads them.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>

namespace verbstat::text {

std::string count(uint64_t number);        // 1,234,567
std::string rate(double per_second);       // 1.23M/s
std::string bytes(double number);          // 1.18 MiB
std::string duration(double nanoseconds);  // 1.23 ms
std::string average(double number);        // 0.25, 12.5 or 1,234
std::string percent(double share);         // 75%
std::string amount(double number,
                   const std::string& unit);  // 1,234.57 MiB, as perf shows an event that has a scale

// Marks an upper bound.
constexpr const char* kAtMost = "≤";

std::string timestamp(std::chrono::system_clock::time_point time);  // 2026-01-01T00:00:01.200Z

// Well-formed UTF-8, with each stray byte written as \xNN, so that names which differ stay different.
std::string valid_utf8(std::string_view raw);

// The same, and with nothing left that a terminal would act on or that would reorder a line.
std::string printable(std::string_view raw);

// The columns that printable text takes.
size_t width(std::string_view text);

// Two indented lines: the text, cut if it is long, and a caret under the character that has this byte.
std::string pointing_at(std::string_view raw, size_t position);

}  // namespace verbstat::text
