#include "cli/render/table.h"

#include <fmt/chrono.h>
#include <fmt/format.h>

#include "cli/render/counter_table.h"
#include "cli/render/custom_table.h"
#include "cli/render/device_summary.h"
#include "cli/render/event_table.h"
#include "cli/render/findings_text.h"
#include "cli/render/health_text.h"
#include "cli/render/metric_table.h"
#include "cli/render/resource_table.h"
#include "cli/render/row_labels.h"
#include "cli/render/section_table.h"
#include "cli/render/spread_table.h"
#include "cli/render/text.h"

namespace verbstat {
namespace {

std::string title_of(const Report& report, const Labels& common) {
    std::string title = text::duration(static_cast<double>(report.elapsed.count()));
    if (report.type == Report::interval) {
        title = fmt::format(
            "{:%H:%M:%S}, the last {}",
            fmt::localtime(std::chrono::system_clock::to_time_t(report.start + report.elapsed)), title);
    } else if (report.run.subject == Subject::counters && report.elapsed.count() == 0) {
        title = "Counters";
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
    const Subject subject = report.run.subject;
    const Painter paint{colour};
    const Labels common = common_labels(report.series);
    if (subject == Subject::resources)
        return render_resources(report, paint) + render_metrics(report, common, paint) +
               render_losses(report.health, subject, paint) + render_remarks(report, paint);
    std::string page = heading(title_of(report, common), paint);
    page += render_findings(report.errors, paint);
    page += render_losses(report.health, subject, paint);
    if (report.spread) page += render_spread(*report.spread, report.run, paint);
    page += render_device_summary(report, paint);
    std::string counted;
    for (const Section& section : sections()) counted += render_section(section, report, common, paint);
    counted += render_call_events(report, common, paint);
    page += !counted.empty() || report.filtered || subject == Subject::counters ? counted
            : subject == Subject::verbs                                         ? "\nNo verbs were counted.\n"
                                        : "\nNo calls were counted.\n";
    page += render_counters(report, common, paint);
    page += render_event_totals(report, common, paint);
    page += render_custom_series(report, paint);
    page += render_metrics(report, common, paint);
    // They would be the same in every interval.
    if (report.type == Report::total) page += render_remarks(report, paint);
    return page;
}

}  // namespace verbstat
