#include "cli/render/section_table.h"

#include <fmt/format.h>

#include <algorithm>

#include "cli/render/caveats.h"
#include "cli/render/row_labels.h"
#include "cli/render/text.h"

namespace verbstat {
namespace {

std::string show(Show how, const Value& value, const Value* first, double seconds, uint64_t calls) {
    const auto number = static_cast<double>(value.number);
    const Histogram& histogram = value.histogram;
    const auto mean = [&] {
        return static_cast<double>(histogram.sum) / static_cast<double>(histogram.count());
    };
    const auto quantile = [&](double fraction) { return static_cast<double>(histogram.quantile(fraction)); };
    const std::string mark = histogram.sampled ? "~" : "";
    switch (how) {
        case Show::count: return text::count(value.number + histogram.count());
        case Show::rate: return seconds > 0 ? text::rate(number / seconds) : "";
        case Show::bytes: return text::bytes(number);
        case Show::byte_rate: return seconds > 0 ? text::bytes(number / seconds) + "/s" : "";
        case Show::duration: return text::duration(number);
        case Show::mean_time: return mark + text::duration(mean());
        case Show::median_time: return mark + text::duration(quantile(0.5));
        case Show::tail_time: return mark + text::duration(quantile(0.99));
        case Show::mean_size: return text::bytes(mean());
        case Show::median_size: return text::bytes(quantile(0.5));
        case Show::largest_size: return text::bytes(quantile(1));
        case Show::time_per_call:
            return calls != 0 ? text::duration(number / static_cast<double>(calls)) : "";
        case Show::count_if_not_all:
            return first != nullptr && first->number == histogram.count() ? ""
                                                                          : text::count(histogram.count());
        case Show::ratio: return value.ratio ? fmt::format("{:.2f}", *value.ratio) : "";
    }
    return "";
}

struct Row {
    Labels labels;
    std::vector<const Value*> values;
};

// By owner, and then the largest count first.
std::vector<Row> rows_of(const Section& section, const SeriesSet& series) {
    std::map<Labels, std::vector<const Value*>> found;
    for (size_t i = 0; i < section.columns.size(); ++i) {
        for (const auto& [id, value] : series_named(series, section.columns[i].series)) {
            if (section.takes != nullptr && !section.takes(id)) continue;
            Labels labels = id.labels;
            const char* queue = section.columns[i].queue;
            if (queue != nullptr && label(labels, "queue") != queue) continue;
            labels.erase("queue");
            found.try_emplace(labels, section.columns.size()).first->second[i] = &value;
        }
    }
    std::multimap<std::pair<NaturalOrder, uint64_t>, Row> ranked;
    for (const auto& [labels, values] : found)
        ranked.emplace(std::pair(owner_order(labels), values[0] != nullptr ? ~values[0]->number : ~0ULL),
                       Row{labels, values});
    std::vector<Row> rows;
    rows.reserve(ranked.size());
    for (auto& [rank, row] : ranked) rows.push_back(std::move(row));
    return rows;
}

// The calls that a row's time on a CPU is made of. One that never returned is not among them.
std::map<Labels, uint64_t> measured_calls(const SeriesSet& series) {
    std::map<Labels, uint64_t> calls;
    for (const auto& [id, value] : series_named(series, "calls")) calls[id.labels] = value.number;
    for (const auto& [id, value] : series_named(series, "call_ns")) {
        if (id.labels.contains("function")) calls[id.labels] = value.histogram.count();
    }
    for (const auto& [id, value] : series_named(series, "call_events")) {
        if (value.event && value.event->calls != 0) calls[without_event(id.labels)] = value.event->calls;
    }
    return calls;
}

}  // namespace

std::string render_section(const Section& section, const Report& report, const Labels& common,
                           const Painter& paint) {
    const std::vector<Row> rows = rows_of(section, report.series);
    if (rows.empty()) return "";
    const bool per_call =
        std::any_of(section.columns.begin(), section.columns.end(),
                    [](const Column& column) { return column.show == Show::time_per_call; });
    auto calls = per_call ? measured_calls(report.series) : std::map<Labels, uint64_t>{};
    const double seconds = std::chrono::duration<double>(report.elapsed).count();
    Grid grid = labelled_grid();
    for (const Column& column : section.columns) grid.header.emplace_back(column.header);
    grid.header.emplace_back();
    Caveats caveats;
    for (const Row& row : rows) {
        Labels shown = row.labels;
        // A failed completion never has an opcode, and the title of the others' section says they succeeded.
        if (section.tone == Tone::bad && label(shown, "opcode") == "unknown") shown.erase("opcode");
        if (label(shown, "status") == "success") shown.erase("status");
        auto& cells = grid.rows.emplace_back(label_cells(shown, common));
        std::string mark;
        for (size_t i = 0; i < row.values.size(); ++i) {
            const Value* value = row.values[i];
            cells.push_back(value != nullptr ? show(section.columns[i].show, *value, row.values[0], seconds,
                                                    calls[row.labels])
                                             : "");
            if (value != nullptr) mark += caveats.mark(value->caveat);
        }
        cells.push_back(mark);
    }
    std::string title = section.title;
    if (rows[0].labels.contains("module") && common.contains("module"))
        title += " of " + text::printable(common.at("module"));
    return heading(title, paint) + grid.render(paint, section.tone) + caveats.render(paint);
}

}  // namespace verbstat
