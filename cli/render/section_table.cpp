#include "cli/render/section_table.h"

#include <fmt/format.h>

#include <algorithm>

#include "cli/render/caveats.h"
#include "cli/render/row_labels.h"
#include "cli/render/text.h"

namespace verbstat {
namespace {

// What a cell is made from, beside its own value.
struct CellContext {
    const Value* first;  // the row's first column
    double seconds;
    uint64_t calls;
};

// Null for a column that is not a histogram's figure.
std::string (*unit_of_figure(Show how))(double) {
    if (how == Show::mean_time || how == Show::median_time || how == Show::tail_time) return text::duration;
    return how == Show::mean_size || how == Show::median_size || how == Show::largest_size ? text::bytes
                                                                                           : nullptr;
}

std::string histogram_figure(Show how, const Histogram& histogram) {
    if (!histogram.has_figures()) return "-";
    const auto in_unit = unit_of_figure(how);
    const std::string mark = histogram.sampled ? "~" : "";
    if (how == Show::mean_time || how == Show::mean_size) return mark + in_unit(histogram.mean());
    const double fraction = how == Show::largest_size ? 1 : how == Show::tail_time ? 0.99 : 0.5;
    std::string figure = mark + in_unit(static_cast<double>(histogram.quantile(fraction)));
    if (histogram.exact_quantile(fraction)) return figure;
    // Messages that share a bucket nearly always have one size, which is then their mean.
    if (how == Show::median_size && histogram.buckets.size() == 1) return "~" + in_unit(histogram.mean());
    return text::kAtMost + figure;
}

std::string show(Show how, const Value& value, const CellContext& context) {
    const auto& [first, seconds, calls] = context;
    const auto number = static_cast<double>(value.number);
    const Histogram& histogram = value.histogram;
    switch (how) {
        case Show::count: return text::count(value.number + histogram.count());
        case Show::rate: return seconds > 0 ? text::rate(number / seconds) : "";
        case Show::bytes: return text::bytes(number);
        case Show::byte_rate: return seconds > 0 ? text::bytes(number / seconds) + "/s" : "";
        case Show::duration: return text::duration(number);
        case Show::mean_time:
        case Show::median_time:
        case Show::tail_time:
        case Show::mean_size:
        case Show::median_size:
        case Show::largest_size: return histogram_figure(how, histogram);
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

bool is_send_throughput(const Column& column) {
    return column.show == Show::byte_rate && std::string_view(column.series) == "send_bytes";
}

// The bytes that never completed are known only for the whole report. With several rows, each is a bound.
std::string send_throughput(Value bytes, const Report& report, const CellContext& context) {
    const SeriesRange all = series_named(report.series, "send_bytes");
    if (report.unfinished_bytes == 0 || context.seconds <= 0) return show(Show::byte_rate, bytes, context);
    if (std::next(all.first) != all.last) return text::kAtMost + show(Show::byte_rate, bytes, context);
    bytes.number -= std::min(bytes.number, report.unfinished_bytes);
    return show(Show::byte_rate, bytes, context);
}

std::string unfinished_footnote(const Report& report, const Painter& paint) {
    uint64_t posted = 0;
    for (const auto& [id, value] : series_named(report.series, "send_bytes")) posted += value.number;
    const uint64_t unfinished = std::min(posted, report.unfinished_bytes);
    const double seconds = std::chrono::duration<double>(report.durations().traffic).count();
    if (unfinished == 0 || seconds <= 0) return "";
    return footnote(fmt::format("{} never completed. Without those, the throughput is {}/s.",
                                text::bytes(static_cast<double>(unfinished)),
                                text::bytes(static_cast<double>(posted - unfinished) / seconds)),
                    paint);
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
        const Durations durations = report.durations(row.labels);
        const std::chrono::duration<double> span = section.of_traffic ? durations.traffic : durations.elapsed;
        const CellContext context{row.values[0], span.count(), calls[row.labels]};
        std::string mark;
        for (size_t i = 0; i < row.values.size(); ++i) {
            const Value* value = row.values[i];
            const Column& column = section.columns[i];
            cells.push_back(value == nullptr             ? ""
                            : is_send_throughput(column) ? send_throughput(*value, report, context)
                                                         : show(column.show, *value, context));
            if (value != nullptr) mark += caveats.mark(value->caveat);
        }
        cells.push_back(mark);
    }
    std::string title = section.title;
    if (rows[0].labels.contains("module") && common.contains("module"))
        title += " of " + text::printable(common.at("module"));
    std::string footnotes = caveats.render(paint);
    if (std::ranges::any_of(section.columns, is_send_throughput))
        footnotes += unfinished_footnote(report, paint);
    return heading(title, paint) + grid.render(paint, section.tone) + footnotes;
}

}  // namespace verbstat
