#include <fmt/format.h>

#include <set>

#include "cli/render/csv.h"
#include "cli/render/diff_formats.h"
#include "cli/render/row_labels.h"

namespace verbstat {
namespace {

std::string csv_amount(std::optional<long double> amount, bool whole) {
    if (!amount) return "";
    return whole ? fmt::format("{:.0f}", *amount) : fmt::format("{}", static_cast<double>(*amount));
}

}  // namespace

std::string render_csv(const Comparison& comparison) {
    // A side that is incomplete must not pass for one that did less.
    std::vector<Change> changes;
    auto before = comparison.before.health.lost;
    auto after = comparison.after.health.lost;
    auto causes = before;
    causes.insert(after.begin(), after.end());
    changes.reserve(causes.size() + comparison.errors.size() + comparison.series.size());
    for (const auto& [cause, count] : causes)
        changes.push_back({{cause}, "lost", "value", "", Change::unknown, before[cause], after[cause]});
    changes.insert(changes.end(), comparison.errors.begin(), comparison.errors.end());
    changes.insert(changes.end(), comparison.series.begin(), comparison.series.end());
    std::set<std::string> labels;
    for (const Change& change : changes) {
        for (const auto& [name, value] : change.id.labels) labels.insert(name);
    }
    const std::vector<std::string> columns{"name",  "kind",  "measure",  "change", "before",
                                           "after", "delta", "relative", "unit"};
    std::string table = fmt::format("{}", fmt::join(columns, ","));
    for (const std::string& name : labels) {
        const bool is_taken = std::find(columns.begin(), columns.end(), name) != columns.end();
        table += "," + csv_field(is_taken ? "label_" + name : name);
    }
    table += kCsvLineEnd;
    for (const Change& change : changes) {
        const bool whole = change.is_whole();
        table += fmt::format("{},{},{},{},{},{},{},{},{}", csv_field(change.id.name), change.kind,
                             change.measure, change.state_name(), csv_amount(change.before, whole),
                             csv_amount(change.after, whole), csv_amount(change.delta(), whole),
                             csv_amount(change.relative(), false), csv_field(change.unit));
        for (const std::string& name : labels) table += "," + csv_field(label(change.id.labels, name));
        table += kCsvLineEnd;
    }
    return table;
}

}  // namespace verbstat
