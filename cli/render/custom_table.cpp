#include "cli/render/custom_table.h"

#include <algorithm>
#include <set>

#include "cli/render/row_labels.h"
#include "cli/render/text.h"
#include "loader/model/catalogue.h"

namespace verbstat {
namespace {

// `cpu` comes first and `field` last, so that the rows of one key stay together.
std::vector<std::string> label_names(const SeriesRange& series) {
    std::set<std::string> all;
    for (const auto& [id, value] : series) {
        for (const auto& [name, text] : id.labels) all.insert(name);
    }
    std::vector<std::string> names{"cpu"};
    std::copy_if(all.begin(), all.end(), std::back_inserter(names),
                 [](const std::string& name) { return name != "cpu" && name != "field"; });
    names.emplace_back("field");
    return names;
}

Grid custom_grid(const SeriesRange& series, const Report& report) {
    const std::vector<std::string> names = label_names(series);
    std::map<NaturalOrder, std::vector<std::string>> rows;
    for (const auto& [id, value] : series) {
        NaturalOrder order;
        std::vector<std::string> cells;
        for (const std::string& name : names) {
            const std::string word = label(id.labels, name);
            const bool is_number = word.find_first_not_of("0123456789") == std::string::npos;
            order.emplace_back(is_number ? word.size() : SIZE_MAX, word);
            cells.push_back(text::printable(word));
        }
        cells.push_back(text::count(value.number));
        const double seconds = std::chrono::duration<double>(report.durations(id.labels).elapsed).count();
        cells.push_back(seconds > 0 ? text::rate(static_cast<double>(value.number) / seconds) : "");
        rows.emplace(std::move(order), std::move(cells));
    }
    Grid grid{.left_columns = names.size()};
    for (const std::string& name : names) grid.header.push_back(text::printable(name));
    grid.header.insert(grid.header.end(), {"count", "rate"});
    for (auto& [order, cells] : rows) grid.rows.push_back(std::move(cells));
    return grid;
}

}  // namespace

std::string render_custom_series(const Report& report, const Painter& paint) {
    std::string result;
    for (auto next = report.series.begin(); next != report.series.end();) {
        const std::string& name = next->first.name;
        const SeriesRange series = series_named(report.series, name);
        if (!is_built_in(name) && next->second.kind != Kind::metric)
            result += heading(text::printable(name), paint) + custom_grid(series, report).render(paint);
        next = series.end();
    }
    return result;
}

}  // namespace verbstat
