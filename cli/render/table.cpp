#include "cli/render/table.h"

#include <fmt/chrono.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <set>

#include "cli/render/findings_text.h"
#include "cli/render/health_text.h"
#include "cli/render/sections.h"
#include "cli/render/text.h"

namespace verbstat {
namespace {

// Labels that say whose a row is, outermost first. Rows are grouped by them.
constexpr std::array kOwnerLabels{"device", "origin", "consumer", "cgroup", "pid",
                                  "comm",   "tid",    "cpu",      "qp"};
constexpr std::array kSubjectLabels{"peer_qp", "peer_lid", "peer_gid", "type",   "state",  "verb",
                                    "api",     "errno",    "status",   "opcode", "object", "caller"};

std::string label(const Labels& labels, const std::string& name) {
    const auto found = labels.find(name);
    return found != labels.end() ? found->second : "";
}

// The labels that have one value throughout, which the title gives once.
Labels common_labels(const SeriesSet& series) {
    Labels common;
    for (const char* name : {"device", "origin"}) {
        std::set<std::string> values;
        for (const auto& [id, value] : series) values.insert(label(id.labels, name));
        if (values.size() == 1) common[name] = *values.begin();
    }
    return common;
}

std::string show(Show how, const Value& value, double seconds) {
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
    }
    return "";
}

struct Row {
    Labels labels;
    std::vector<const Value*> values;

    // Owners in natural order, which for numbers is by length first; then the largest count first.
    [[nodiscard]] auto rank() const {
        std::vector<std::pair<size_t, std::string>> owner;
        owner.reserve(kOwnerLabels.size());
        for (const char* name : kOwnerLabels)
            owner.emplace_back(label(labels, name).size(), label(labels, name));
        return std::pair(owner, values[0] != nullptr ? ~values[0]->number : ~0ULL);
    }
};

std::vector<Row> rows_of(const Section& section, const SeriesSet& series) {
    std::map<Labels, std::vector<const Value*>> found;
    for (size_t i = 0; i < section.columns.size(); ++i) {
        const std::string name = section.columns[i].series;
        for (auto entry = series.lower_bound({name, {}}); entry != series.end() && entry->first.name == name;
             ++entry) {
            if (section.takes != nullptr && !section.takes(entry->first)) continue;
            Labels labels = entry->first.labels;
            const char* queue = section.columns[i].queue;
            if (queue != nullptr && label(labels, "queue") != queue) continue;
            labels.erase("queue");
            found.try_emplace(labels, section.columns.size()).first->second[i] = &entry->second;
        }
    }
    std::multimap<decltype(Row().rank()), Row> ranked;
    for (auto& [labels, values] : found) {
        Row row{labels, std::move(values)};
        ranked.emplace(row.rank(), row);
    }
    std::vector<Row> rows;
    for (auto& [rank, row] : ranked) rows.push_back(std::move(row));
    return rows;
}

Grid grid_of(const Section& section, const Report& report, const Labels& common) {
    const std::vector<Row> rows = rows_of(section, report.series);
    Grid grid;
    grid.header.assign(kOwnerLabels.begin(), kOwnerLabels.end());
    grid.header.insert(grid.header.end(), kSubjectLabels.begin(), kSubjectLabels.end());
    grid.left_columns = grid.header.size();
    const double seconds = std::chrono::duration<double>(report.elapsed).count();
    for (const Row& row : rows) {
        auto& cells = grid.rows.emplace_back();
        for (const std::string& name : grid.header) {
            const std::string value = common.contains(name) ? "" : label(row.labels, name);
            // A failed completion never has an opcode, and the title of the others' section says they
            // succeeded.
            const bool idle = (name == "opcode" && value == "unknown" && section.tone == Tone::bad) ||
                              (name == "status" && value == "success");
            cells.push_back(idle ? "" : text::printable(value));
        }
        for (size_t i = 0; i < row.values.size(); ++i)
            cells.push_back(row.values[i] != nullptr ? show(section.columns[i].show, *row.values[i], seconds)
                                                     : "");
    }
    for (const Column& column : section.columns) grid.header.emplace_back(column.header);
    return grid;
}

std::string title_of(const Report& report, const Labels& common) {
    std::string title = text::duration(static_cast<double>(report.elapsed.count()));
    if (report.type == Report::interval) {
        title = fmt::format(
            "{:%H:%M:%S}, the last {}",
            fmt::localtime(std::chrono::system_clock::to_time_t(report.start + report.elapsed)), title);
    } else {
        title = "Total of " + title;
        if (!report.command.empty()) title += fmt::format(" for '{}'", fmt::join(report.command, " "));
    }
    if (report.rank) title += fmt::format(", rank {}", *report.rank);
    if (common.contains("device")) title += " on " + common.at("device");
    if (label(common, "origin") == "kernel") title += ", in the kernel";
    return text::printable(title);
}

}  // namespace

std::string render_table(const Report& report, bool colour) {
    const Painter paint{colour};
    const Labels common = common_labels(report.series);
    std::string page = "\n" + paint(Tone::heading, title_of(report, common)) + "\n";
    page += render_findings(report.errors, paint);
    page += render_losses(report.health, paint);
    for (const Section& section : sections()) {
        const Grid grid = grid_of(section, report, common);
        if (!grid.rows.empty())
            page += "\n" + paint(Tone::heading, section.title) + "\n" + grid.render(paint, section.tone);
    }
    if (report.series.empty()) page += "\nNo verbs were counted.\n";
    // They would be the same in every interval.
    if (report.type == Report::total) page += render_remarks(report, paint);
    return page;
}

}  // namespace verbstat
