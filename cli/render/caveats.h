// Numbered marks on a grid's rows, and what they stand for.
#pragma once

#include <algorithm>

#include "cli/render/grid.h"

namespace verbstat {

class Caveats {
public:
    // `subject` is what may mislead, as a sentence begins.
    explicit Caveats(const char* subject = "This ipc") : subject_(subject) {}

    // Nothing for no caveat.
    std::string mark(const std::string& caveat) {
        if (caveat.empty()) return "";
        const size_t index = std::find(texts_.begin(), texts_.end(), caveat) - texts_.begin();
        if (index == texts_.size()) texts_.push_back(caveat);
        return mark_of(index);
    }

    [[nodiscard]] std::string render(const Painter& paint) const {
        std::string lines;
        for (size_t i = 0; i < texts_.size(); ++i)
            lines += footnote(mark_of(i) + " " + subject_ + " may mislead: " + texts_[i] + ".", paint);
        return lines;
    }

private:
    static std::string mark_of(size_t index) { return "[" + std::to_string(index + 1) + "]"; }

    const char* subject_;
    std::vector<std::string> texts_;
};

}  // namespace verbstat
