#include "cli/render/grid.h"

#include <algorithm>
#include <array>
#include <sstream>

#include "cli/render/text.h"

namespace verbstat {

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
    const auto line = [&](const std::vector<std::string>& cells) {
        std::string result;
        for (size_t i = 0; i < cells.size(); ++i) {
            if (widths[i] == 0) continue;
            const std::string padding(widths[i] - text::width(cells[i]), ' ');
            result += "  " + (i < left_columns ? cells[i] + padding : padding + cells[i]);
        }
        return result.erase(result.find_last_not_of(' ') + 1);
    };
    std::string result = paint(Tone::quiet, line(header)) + "\n";
    for (const auto& row : rows) result += paint(tone, line(row)) + "\n";
    return result;
}

std::string wrapped(const std::string& text, size_t indent, size_t hang) {
    constexpr size_t kWidth = 100;
    std::string result;
    std::istringstream words(text);
    size_t column = 0;
    for (std::string word; words >> word;) {
        if (column != 0 && column + 1 + text::width(word) > kWidth) {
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
