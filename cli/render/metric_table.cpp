#include "cli/render/metric_table.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "cli/render/caveats.h"
#include "cli/render/row_labels.h"
#include "cli/render/text.h"

namespace verbstat {
namespace {

// Whole numbers in full, and others to four digits.
std::string metric_figure(double number) {
    const double size = std::abs(number);
    if (size >= 1e15 || (size < 1000 && size != std::floor(size))) return fmt::format("{:.4g}", number);
    return (number < 0 ? "-" : "") + text::count(static_cast<uint64_t>(std::round(size)));
}

}  // namespace

std::string render_metrics(const Report& report, const Labels& common, const Painter& paint) {
    std::multimap<std::pair<NaturalOrder, std::vector<std::string>>, std::vector<std::string>> rows;
    Caveats caveats("This");
    bool any_past = false;
    for (const auto& [id, value] : report.series) {
        if (value.kind != Kind::metric || id.name == "ipc") continue;
        const bool past = value.past_threshold.value_or(false);
        any_past = any_past || past;
        const std::string caveat = caveats.mark(value.caveat);
        const std::string marks = !past ? caveat : caveat.empty() ? "!" : "! " + caveat;
        const std::vector<std::string> labels = label_cells(id.labels, common);
        std::vector<std::string> cells = labels;
        cells.insert(cells.end(),
                     {text::printable(id.name), value.ratio ? metric_figure(*value.ratio) : "n/a",
                      text::printable(value.unit), marks});
        rows.emplace(std::pair(owner_order(id.labels), labels), std::move(cells));
    }
    if (rows.empty()) return "";
    Grid grid = labelled_grid();
    grid.header.insert(grid.header.end(), {"metric", "value", "unit", ""});
    ++grid.left_columns;
    for (auto& [order, cells] : rows) grid.rows.push_back(std::move(cells));
    std::string footnotes = caveats.render(paint);
    if (any_past) footnotes += footnote("! marks a value that is past its threshold.", paint);
    return heading("Metrics", paint) + grid.render(paint) + footnotes;
}

}  // namespace verbstat
