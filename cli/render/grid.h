// Text in aligned columns, with or without colour.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace verbstat {

enum class Tone { plain, heading, bad, warning, quiet };

struct Painter {
    bool colour = false;

    [[nodiscard]] std::string operator()(Tone tone, const std::string& text) const;
};

struct Grid {
    std::vector<std::string> header;
    std::vector<std::vector<std::string>> rows;  // printable text
    size_t left_columns = 0;                     // the rest are aligned right
    std::optional<size_t> elastic;  // a left column whose long cells end their line, if the grid is too wide

    // Leaves out the columns that are empty in every row.
    [[nodiscard]] std::string render(const Painter& paint, Tone tone = Tone::plain) const;
};

// A title on a line of its own, after an empty one.
std::string heading(const std::string& title, const Painter& paint);

// What is said under a grid about its marks or columns.
std::string footnote(const std::string& text, const Painter& paint);

// Prose broken at spaces into lines that fit a terminal, each starting with `indent` spaces, and all but the
// first with `hang` more.
std::string wrapped(const std::string& text, size_t indent, size_t hang = 2);

}  // namespace verbstat
