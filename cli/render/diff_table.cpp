#include <fmt/format.h>

#include <cmath>

#include "cli/render/diff_formats.h"
#include "cli/render/health_text.h"
#include "cli/render/row_labels.h"
#include "cli/render/spread_table.h"
#include "cli/render/text.h"

namespace verbstat {
namespace {

std::string shown_amount(const Change& change, long double amount) {
    if (change.has_scale) return text::amount(static_cast<double>(amount), change.unit);
    if (change.kind != "metric") return amount_of(change.id, amount);
    return fmt::format("{:.4g}{}{}", static_cast<double>(amount), change.unit.empty() ? "" : " ",
                       text::printable(change.unit));
}

std::string shown_side(const Change& change, std::optional<long double> amount, bool is_bound) {
    if (amount) return (is_bound ? text::kAtMost : "") + shown_amount(change, *amount);
    if (change.state != Change::unknown) return "-";
    return change.kind == "metric" || change.kind == "histogram" ? "no value" : "not observed";
}

std::string shown_share(const Change& change) {
    if (change.state == Change::unknown) return "";
    if (change.state != Change::changed) return change.state_name();
    const auto share = change.relative();
    if (!share) return "";
    const auto percent = static_cast<double>(100 * *share);
    if (std::abs(percent) < 0.05) return percent < 0 ? "-<0.1%" : "+<0.1%";
    return fmt::format("{:+.{}f}%", percent, std::abs(percent) < 99.95 ? 1 : 0);
}

std::string change_grid(const char* title, const std::vector<Change>& changes, const Labels& common,
                        const Painter& paint, Tone tone) {
    if (changes.empty()) return "";
    Grid grid{{"name", "labels", "before", "after", "change", ""}, {}, 2, 1};
    for (const Change& change : changes) {
        std::vector<std::string> labels;
        for (const auto& [name, value] : change.id.labels) {
            if (!common.contains(name) || common.at(name) != value)
                labels.push_back(fmt::format("{}={}", name, value));
        }
        const auto delta = change.delta();
        grid.rows.push_back(
            {text::printable(change.id.name + (change.measure == "value" ? "" : " " + change.measure)),
             text::printable(fmt::format("{}", fmt::join(labels, " "))),
             shown_side(change, change.before, change.before_is_bound),
             shown_side(change, change.after, change.after_is_bound),
             delta ? (*delta < 0 ? "-" : "+") + shown_amount(change, std::abs(*delta)) : "",
             shown_share(change)});
    }
    return heading(title, paint) + grid.render(paint, tone);
}

std::string run_line(const char* side, const Report& total, const Painter& paint) {
    std::string line = fmt::format("{} {}", side, text::duration(static_cast<double>(total.elapsed.count())));
    if (!total.command.empty()) line += fmt::format(" for '{}'", fmt::join(total.command, " "));
    line += " on " + total.host;
    if (total.rank) line += fmt::format(", rank {}", *total.rank);
    return paint(Tone::heading, text::printable(line)) + "\n" +
           render_losses(total.health, total.run.subject, paint) + (total.health.complete() ? "" : "\n");
}

}  // namespace

std::string render_table(const Comparison& comparison, bool colour) {
    const Painter paint{colour};
    SeriesSet both = comparison.before.series;
    both.insert(comparison.after.series.begin(), comparison.after.series.end());
    const Labels common = common_labels(both);
    std::string page =
        "\n" + run_line("Before:", comparison.before, paint) + run_line("After: ", comparison.after, paint);
    page += change_grid("Problems", comparison.errors, common, paint, Tone::bad);
    page += change_grid("Changes, the largest first", comparison.series, common, paint, Tone::plain);
    if (comparison.errors.empty() && comparison.series.empty())
        return page + (comparison.after.filtered ? "\nNothing that matches --series changed.\n"
                                                 : "\nNothing changed.\n");
    if (comparison.unchanged != 0)
        page += footnote(fmt::format("Figures that did not change: {}.", text::count(comparison.unchanged)),
                         paint);
    return page;
}

}  // namespace verbstat
