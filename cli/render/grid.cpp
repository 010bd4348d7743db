#include "cli/render/grid.h"

#include <algorithm>
#include <array>
#include <sstream>

#include "cli/render/text.h"

namespace verbstat {

constexpr size_t kPageWidth = 100;

std::string Painter::operator()(Tone tone, const std::string& text) const {
    constexpr std::array kCodes{"", "\033[1m", "\033[31m", "\033[33m", "\033[2m"};
    return colour && tone != Tone::plain ? kCodes.at(static_cast<size_t>(tone)) + text + "\033[0m" : text;
}

std::string Grid::render(const Painter& paint, Tone tone) const {
    std::vector<size_t> widths(header.size());
    for (const auto& row : rows) {
        for (size_t i = 0; i < row.size(); ++i) {
            if (!row[i].empty())
                widths[i] = std::max({widths[i], text::width(row[i]), text::width(header[i])});
        }
    }
    if (elastic) {
        constexpr size_t kNarrowest = 24;
        size_t others = 0;
        for (const size_t width : widths) others += width != 0 ? width + 2 : 0;
        others -= widths[*elastic];
        widths[*elastic] = std::min(widths[*elastic], kPageWidth - std::min(others, kPageWidth - kNarrowest));
    }
    const auto line = [&](const std::vector<std::string>& cells) {
        std::string result;
        size_t column = 0;
        for (size_t i = 0; i < cells.size(); ++i) {
            if (widths[i] == 0) continue;
            column += widths[i] + 2;
            if (text::width(cells[i]) > widths[i]) {
                result.append("  ").append(cells[i]).append("\n").append(column, ' ');
                continue;
            }
            const std::string padding(widths[i] - text::width(cells[i]), ' ');
            result += "  " + (i < left_columns ? cells[i] + padding : padding + cells[i]);
        }
        return result.erase(result.find_last_not_of(' ') + 1);
    };
    std::string result = paint(Tone::quiet, line(header)) + "\n";
    for (const auto& row : rows) result += paint(tone, line(row)) + "\n";
    return result;
}

std::string heading(const std::string& title, const Painter& paint) {
    return "\n" + paint(Tone::heading, title) + "\n";
}

std::string footnote(const std::string& text, const Painter& paint) {
    return paint(Tone::quiet, wrapped(text::printable(text), 2)) + "\n";
}

std::string wrapped(const std::string& text, size_t indent, size_t hang) {
    std::string result;
    std::istringstream words(text);
    size_t column = 0;
    for (std::string word; words >> word;) {
        if (column != 0 && column + 1 + text::width(word) > kPageWidth) {
            result += "\n";
            column = 0;
        }
        const size_t gap = column != 0 ? 1 : result.empty() ? indent : indent + hang;
        result.append(gap, ' ').append(word);
        column += gap + text::width(word);
    }
    return result;
}

}  // namespace verbstat
