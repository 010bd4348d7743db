#include "cli/render/event_table.h"

#include <fmt/format.h>

#include "cli/render/caveats.h"
#include "cli/render/row_labels.h"
#include "cli/render/text.h"

namespace verbstat {
namespace {

class EventGrid {
public:
    EventGrid(const Labels& common, const Run& run, const char* average_header)
        : common_(common), run_(run), grid_(labelled_grid()) {
        grid_.header.insert(grid_.header.end(), {"total", average_header, "probes", "ran", ""});
    }

    // `average` is called only for an event that was counted.
    template <class Average>
    void add(const Labels& labels, const EventCount& count, Average average) {
        const auto total = count.net();
        if (!total) return add_row(labels, false, {"not counted", "", "", "", ""});
        const bool is_time = is_of_clock(labels);
        const std::string mark = count.is_scaled() ? "~" : "";
        const EventUnit* unit = run_.unit_of(labels);
        const std::string sum = unit != nullptr
                                    ? text::amount(static_cast<double>(*total) * unit->scale, unit->name)
                                : is_time ? text::duration(static_cast<double>(*total))
                                          : text::count(*total);
        constexpr double kNotableShare = 0.05;
        const bool costly = count.probe_share() >= kNotableShare;
        any_costly_ = any_costly_ || costly;
        any_scaled_ = any_scaled_ || count.is_scaled();
        const double running = static_cast<double>(count.running_ns) /
                               static_cast<double>(std::max<uint64_t>(count.enabled_ns, 1));
        const std::string mean = average(static_cast<double>(*total), is_time, unit);
        add_row(
            labels, false,
            {mark + sum, mean.empty() ? "" : mark + mean, costly ? text::percent(count.probe_share()) : "",
             count.is_scaled() ? text::percent(running) : "", ""});
    }

    void add_ipc(Labels labels, double ratio, const std::string& caveat) {
        labels["event"] = "ipc";
        add_row(labels, true, {fmt::format("{:.2f}", ratio), "", "", "", caveats_.mark(caveat)});
    }

    std::string render(const std::string& title, const Painter& paint) {
        if (rows_.empty()) return "";
        for (auto& [rank, cells] : rows_) grid_.rows.push_back(std::move(cells));
        std::string result = heading(title, paint) + grid_.render(paint) + caveats_.render(paint);
        if (any_costly_)
            result += footnote("`probes` is their share of what was counted. It has been taken out.", paint);
        if (any_scaled_)
            result += footnote(
                "~ marks an estimate, scaled up from the share of the time that the event ran.", paint);
        return result;
    }

private:
    void add_row(const Labels& labels, bool last, std::initializer_list<std::string> figures) {
        std::vector<std::string> cells = label_cells(labels, common_);
        cells.insert(cells.end(), figures);
        rows_.emplace(std::tuple(owner_order(labels), label_cells(without_event(labels), common_), last),
                      std::move(cells));
    }

    const Labels& common_;
    const Run& run_;
    Grid grid_;
    std::multimap<std::tuple<NaturalOrder, std::vector<std::string>, bool>, std::vector<std::string>> rows_;
    Caveats caveats_;
    bool any_costly_ = false;
    bool any_scaled_ = false;
};

}  // namespace

std::string render_call_events(const Report& report, const Labels& common, const Painter& paint) {
    EventGrid grid(common, report.run, "per call");
    for (const auto& [id, value] : series_named(report.series, "call_events")) {
        if (!value.event || value.is_zero()) continue;
        grid.add(id.labels, *value.event,
                 [mean = value.event->per_call()](double, bool is_time, const EventUnit* unit) {
                     if (mean && unit != nullptr) return text::amount(*mean * unit->scale, unit->name);
                     return !mean ? "" : is_time ? text::duration(*mean) : text::average(*mean);
                 });
    }
    return grid.render("Events inside calls", paint);
}

std::string render_event_totals(const Report& report, const Labels& common, const Painter& paint) {
    EventGrid grid(common, report.run, "rate");
    for (const auto& [id, value] : series_named(report.series, "events")) {
        if (!value.event) continue;
        const double seconds = std::chrono::duration<double>(report.durations(id.labels).elapsed).count();
        grid.add(id.labels, *value.event, [seconds](double total, bool is_time, const EventUnit* unit) {
            if (seconds <= 0) return std::string();
            if (unit != nullptr) return text::amount(total * unit->scale / seconds, unit->name) + "/s";
            return is_time ? fmt::format("{:.2f} CPUs", total / seconds / 1e9) : text::rate(total / seconds);
        });
    }
    for (const auto& [id, value] : series_named(report.series, "ipc")) {
        if (value.ratio && !id.labels.contains("function") && !id.labels.contains("verb"))
            grid.add_ipc(id.labels, *value.ratio, value.caveat);
    }
    return grid.render("Events", paint);
}

}  // namespace verbstat
