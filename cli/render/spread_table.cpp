#include "cli/render/spread_table.h"

#include <fmt/format.h>

#include <cmath>

#include "cli/render/row_labels.h"
#include "cli/render/text.h"

namespace verbstat {
namespace {

std::string holder_of(const Spread::Figure& figure) {
    return text::printable(figure.rank ? fmt::format("rank {} on {}", *figure.rank, figure.host)
                                       : figure.host);
}

}  // namespace

std::string amount_of(const SeriesId& id, long double amount) {
    const auto number = static_cast<double>(amount);
    if (id.name.ends_with("_ns") || is_of_clock(id.labels)) return text::duration(number);
    if (id.name.ends_with("_bytes") || id.name == "send_size") return text::bytes(number);
    return amount == std::floor(amount) && amount <= UINT64_MAX ? text::count(static_cast<uint64_t>(amount))
                                                                : text::average(number);
}

std::string render_spread(const Spread& spread, const Run& run, const Painter& paint) {
    Grid grid{{"series", "min", "", "median", "max", "", "of"}, {}, 1};
    bool has_ranks = false;
    for (const Spread::Row& row : spread.rows) {
        const bool even = row.least.value == row.most.value;
        has_ranks = has_ranks || row.least.rank || row.most.rank;
        const auto amount = [&](long double count) {
            const EventUnit* unit = run.unit_of(row.id.labels);
            return unit != nullptr ? text::amount(static_cast<double>(count) * unit->scale, unit->name)
                                   : amount_of(row.id, count);
        };
        grid.rows.push_back(
            {text::printable(row.id.labels.contains("event") ? row.id.labels.at("event") : row.id.name),
             amount(row.least.value), even ? "" : holder_of(row.least), amount(row.median),
             amount(row.most.value), even ? "" : holder_of(row.most),
             row.members != spread.members ? text::count(row.members) : ""});
    }
    std::string page = heading(
        fmt::format("Across {} {}", text::count(spread.members), has_ranks ? "ranks" : "hosts"), paint);
    if (!grid.rows.empty()) page += grid.render(paint);
    if (!spread.straggler) return page + footnote("No straggler is named: " + spread.verdict + ".", paint);
    const std::string line =
        "The straggler is " + holder_of(*spread.straggler) + ": " + text::printable(spread.verdict) + ".";
    return page + paint(Tone::warning, wrapped(line, 2)) + "\n";
}

}  // namespace verbstat
