// Text in aligned columns, with or without colour.
#pragma once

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

    // Leaves out the columns that are empty in every row.
    [[nodiscard]] std::string render(const Painter& paint, Tone tone = Tone::plain) const;
};

// Prose broken at spaces into lines that fit a terminal, each starting with `indent` spaces, and all but the
// first with `hang` more.
std::string wrapped(const std::string& text, size_t indent, size_t hang = 2);

}  // namespace verbstat
