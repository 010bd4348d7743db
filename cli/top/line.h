// Styled text whose width on a terminal is known. What can be shown depends on the locale's LC_CTYPE.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace verbstat::top {

enum class Style : uint8_t { plain, strong, quiet, heading, graph, warning, bad };

struct Size {
    size_t width = 0, height = 0;
};

// Control characters, stray bytes and whatever the locale gives no width become \xNN.
std::wstring displayable(std::string_view raw);
size_t width_of(std::wstring_view text);
// Padded to exactly this width, or cut with a mark.
std::wstring fitted(std::wstring text, size_t width, bool to_right = false);

// A character for each value, scaled to the highest. Zero is the lowest, and NaN is `?`.
std::wstring sparkline(std::span<const float> values);

wchar_t arrow(bool up);

struct Line {
    struct Span {
        std::wstring text;
        Style style = Style::plain;
    };
    std::vector<Span> spans;
    bool inverse = false;

    Line() = default;
    explicit Line(std::string_view raw, Style style = Style::plain) { add(raw, style); }

    Line& add(std::string_view raw, Style style = Style::plain) { return add(displayable(raw), style); }
    Line& add(std::wstring text, Style style = Style::plain);
    // Puts `right` at the end of a line that is `room` wide, if it fits.
    Line& end_with(const Line& right, size_t room);
    void cut(size_t room);
    [[nodiscard]] size_t width() const;
    [[nodiscard]] std::wstring text() const;
};

using Lines = std::vector<Line>;

// Appends prose, broken at spaces where it can be.
void add_prose(Lines& lines, std::string_view raw, size_t indent, size_t width, Style style = Style::plain);

}  // namespace verbstat::top
