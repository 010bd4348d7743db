#include "cli/top/line.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cwchar>

#include "cli/render/text.h"

namespace verbstat::top {
namespace {

size_t cells_of(wchar_t character) { return std::max(wcwidth(character), 1); }

// How many characters fit.
size_t fitting(std::wstring_view text, size_t width) {
    size_t count = 0;
    for (; count < text.size() && cells_of(text[count]) <= width; ++count) width -= cells_of(text[count]);
    return count;
}

}  // namespace

std::wstring displayable(std::string_view raw) {
    const std::string valid = text::printable(raw);
    std::wstring result;
    for (size_t at = 0; at < valid.size();) {
        const auto lead = static_cast<uint8_t>(valid[at]);
        const size_t length = std::max(std::countl_one(lead), 1);
        wchar_t code = length == 1 ? lead : lead & (0x7f >> length);
        for (size_t i = 1; i < length; ++i) code = code << 6 | (valid[at + i] & 0x3f);
        // Terminals disagree about where the cursor is after a character of no width.
        if (wcwidth(code) > 0) {
            result += code;
        } else {
            for (size_t i = 0; i < length; ++i)
                result += displayable(fmt::format("\\x{:02x}", static_cast<uint8_t>(valid[at + i])));
        }
        at += length;
    }
    return result;
}

size_t width_of(std::wstring_view text) {
    size_t width = 0;
    for (const wchar_t character : text) width += cells_of(character);
    return width;
}

std::wstring fitted(std::wstring text, size_t width, bool to_right) {
    if (width == 0) return {};
    if (width_of(text) > width) {
        text.resize(fitting(text, width - 1));
        text += L'~';
    }
    return text.insert(to_right ? 0 : text.size(), width - width_of(text), L' ');
}

std::wstring sparkline(std::span<const float> values) {
    const std::wstring_view bars = wcwidth(L'█') == 1 ? L" ▁▂▃▄▅▆▇█" : L" _.-=+*#";
    float highest = 0;
    for (const float value : values) highest = std::fmax(highest, value);
    std::wstring result;
    for (const float value : values) {
        const float height = value > 0 ? std::ceil(value / highest * static_cast<float>(bars.size() - 1)) : 0;
        result += std::isnan(value) ? L'?' : bars[static_cast<size_t>(height)];
    }
    return result;
}

wchar_t arrow(bool up) { return (wcwidth(L'↑') == 1 ? L"↓↑" : L"v^")[up ? 1 : 0]; }

Line& Line::add(std::wstring text, Style style) {
    spans.push_back({std::move(text), style});
    return *this;
}

Line& Line::end_with(const Line& right, size_t room) {
    if (width() + right.width() >= room) return *this;
    add(std::wstring(room - width() - right.width(), L' '));
    spans.insert(spans.end(), right.spans.begin(), right.spans.end());
    return *this;
}

void Line::cut(size_t room) {
    for (size_t i = 0; i < spans.size(); ++i) {
        std::wstring& part = spans[i].text;
        if (width_of(part) > room) {
            part = fitted(part, room);
            spans.resize(i + 1);
            return;
        }
        room -= width_of(part);
    }
}

size_t Line::width() const { return width_of(text()); }

std::wstring Line::text() const {
    std::wstring all;
    for (const Span& span : spans) all += span.text;
    return all;
}

void add_prose(Lines& lines, std::string_view raw, size_t indent, size_t width, Style style) {
    const std::wstring all = displayable(raw);
    for (std::wstring_view rest = all; !rest.empty();) {
        size_t count = std::max<size_t>(fitting(rest, width - std::min(width, indent)), 1);
        if (const size_t space = rest.rfind(L' ', count);
            count < rest.size() && space != std::wstring_view::npos && space != 0)
            count = space;
        lines.emplace_back().add(std::wstring(indent, L' ').append(rest.substr(0, count)), style);
        rest.remove_prefix(std::min(rest.find_first_not_of(L' ', count), rest.size()));
    }
}

}  // namespace verbstat::top
