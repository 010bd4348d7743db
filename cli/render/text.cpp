#include "cli/render/text.h"

#include <fmt/chrono.h>

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <span>
#include <vector>

namespace verbstat::text {
namespace {

std::string scaled(double number, double step, std::span<const char* const> units, bool whole_first_unit) {
    size_t unit = 0;
    // Past 999.5 it would round to four digits.
    while (number >= 999.5 && unit + 1 < units.size()) {
        number /= step;
        ++unit;
    }
    const int decimals = (unit == 0 && whole_first_unit) || number >= 99.95 ? 0 : number >= 9.995 ? 1 : 2;
    return fmt::format("{:.{}f}{}", number, decimals, units[unit]);
}

struct Character {
    char32_t code;
    size_t length;  // 0 if the bytes are not UTF-8
};

Character first_character(std::string_view text) {
    const auto lead = static_cast<uint8_t>(text[0]);
    if (lead < 0x80) return {lead, 1};
    const size_t length = lead >= 0xf8 ? 0 : lead >= 0xf0 ? 4 : lead >= 0xe0 ? 3 : lead >= 0xc0 ? 2 : 0;
    if (length == 0 || length > text.size()) return {};
    char32_t code = lead & (0x7f >> length);
    for (size_t i = 1; i < length; ++i) {
        if ((text[i] & 0xc0) != 0x80) return {};
        code = code << 6 | (text[i] & 0x3f);
    }
    constexpr std::array<char32_t, 5> kSmallest{0, 0, 0x80, 0x800, 0x10000};
    if (code < kSmallest[length] || code > 0x10ffff || (code >= 0xd800 && code <= 0xdfff)) return {};
    return {code, length};
}

bool is_control(char32_t code) {
    return code < 0x20 || (code >= 0x7f && code <= 0x9f) || code == 0x61c || code == 0x200e ||
           code == 0x200f || (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
}

std::string escaped(std::string_view raw, bool controls_too) {
    std::string result;
    while (!raw.empty()) {
        const Character next = first_character(raw);
        const size_t length = next.length != 0 ? next.length : 1;
        if (next.length == 0 || (controls_too && is_control(next.code))) {
            for (size_t i = 0; i < length; ++i)
                result += fmt::format("\\x{:02x}", static_cast<uint8_t>(raw[i]));
        } else {
            result += raw.substr(0, length);
        }
        raw.remove_prefix(length);
    }
    return result;
}

}  // namespace

std::string count(uint64_t number) {
    std::string digits = std::to_string(number);
    for (size_t end = digits.size(); end > 3; end -= 3) digits.insert(end - 3, ",");
    return digits;
}

std::string rate(double per_second) {
    return scaled(per_second, 1000, std::array{"/s", "k/s", "M/s", "G/s", "T/s"}, false);
}

std::string bytes(double number) {
    return scaled(number, 1024, std::array{" B", " KiB", " MiB", " GiB", " TiB", " PiB", " EiB"}, true);
}

std::string duration(double nanoseconds) {
    return scaled(nanoseconds, 1000, std::array{" ns", " us", " ms", " s"}, true);
}

std::string average(double number) {
    constexpr double kLargestCount = 1.8e19;
    if (number >= 99.95 || number == std::floor(number))
        return count(static_cast<uint64_t>(std::round(std::min(number, kLargestCount))));
    return number < 0.01 ? "<0.01" : scaled(number, 1, std::array{""}, false);
}

std::string amount(double number, const std::string& unit) {
    const bool is_usual = number == 0 || (number >= 0.01 && number < 1e15);
    const auto hundredths = is_usual ? static_cast<uint64_t>(std::round(100 * number)) : 0;
    const std::string figure = is_usual ? fmt::format("{}.{:02}", count(hundredths / 100), hundredths % 100)
                                        : fmt::format("{:.3g}", number);
    return unit.empty() ? figure : figure + " " + printable(unit);
}

// Rounded down, so that 100% is the whole.
std::string percent(double share) {
    return share > 0 && share < 0.01 ? "<1%" : fmt::format("{:.0f}%", std::floor(100 * std::min(share, 1.0)));
}

std::string timestamp(std::chrono::system_clock::time_point time) {
    const auto milliseconds = std::chrono::floor<std::chrono::milliseconds>(time.time_since_epoch()).count();
    return fmt::format("{:%Y-%m-%dT%H:%M:%S}.{:03}Z", fmt::gmtime(milliseconds / 1000), milliseconds % 1000);
}

std::string valid_utf8(std::string_view raw) { return escaped(raw, false); }

std::string printable(std::string_view raw) { return escaped(raw, true); }

size_t width(std::string_view text) {
    // fmt knows which characters are wide, and shows it by how much it pads.
    const size_t room = 2 * text.size();
    return room - (fmt::formatted_size("{:<{}}", text, room) - text.size());
}

std::string pointing_at(std::string_view raw, size_t position) {
    constexpr size_t kRoom = 90;
    std::vector<std::string> characters;
    size_t place = 0;
    for (size_t at = 0; at < raw.size();) {
        const size_t length = std::max<size_t>(first_character(raw.substr(at)).length, 1);
        characters.push_back(printable(raw.substr(at, length)));
        at += length;
        if (at <= position) ++place;
    }
    size_t first = place;
    size_t end = place;
    for (size_t used = 0; used < kRoom && end - first < characters.size();) {
        if (end < characters.size()) used += width(characters[end++]);
        if (first > 0) used += width(characters[--first]);
    }
    std::string line = first > 0 ? "  ..." : "  ";
    for (size_t i = first; i < place; ++i) line += characters[i];
    const std::string caret = std::string(width(line), ' ') + "^\n";
    for (size_t i = place; i < end; ++i) line += characters[i];
    return line + (end < characters.size() ? "...\n" : "\n") + caret;
}

}  // namespace verbstat::text
