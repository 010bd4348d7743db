#include "cli/render/json.h"

#include <fmt/chrono.h>

#include <nlohmann/json.hpp>

#include "cli/render/text.h"
#include "loader/model/catalogue.h"

namespace verbstat {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kSchema = 1;

std::string timestamp(Report::Time time) {
    const auto milliseconds = std::chrono::floor<std::chrono::milliseconds>(time.time_since_epoch()).count();
    return fmt::format("{:%Y-%m-%dT%H:%M:%S}.{:03}Z", fmt::gmtime(milliseconds / 1000), milliseconds % 1000);
}

Json texts(const std::vector<std::string>& words) {
    Json list = Json::array();
    for (const std::string& word : words) list.push_back(text::valid_utf8(word));
    return list;
}

Json labels_of(const Labels& labels) {
    Json object = Json::object();
    for (const auto& [name, value] : labels) object[text::valid_utf8(name)] = text::valid_utf8(value);
    return object;
}

template <class T>
Json or_null(const std::optional<T>& number) {
    return number ? Json(*number) : Json();
}

void add_event(Json& series, const EventCount& count, bool in_calls) {
    series["value"] = or_null(count.net());
    series["raw"] = count.raw;
    if (in_calls) series["probe_cost"] = count.probe_cost;
    series["enabled_ns"] = count.enabled_ns;
    series["running_ns"] = count.running_ns;
    series["scaled"] = count.is_scaled();
    if (in_calls) series["per_call"] = or_null(count.per_call());
}

Json series_of(const SeriesId& id, const Value& value) {
    Json series{{"name", text::valid_utf8(id.name)}, {"kind", name_of(value.kind)}};
    if (value.kind == Kind::histogram) {
        series["count"] = value.histogram.count();
        series["sum"] = value.histogram.sum;
        series["sampled"] = value.histogram.sampled;
        series["buckets"] = value.histogram.buckets;
    } else if (value.kind == Kind::metric) {
        series["value"] = or_null(value.ratio);
        if (!value.unit.empty()) series["unit"] = text::valid_utf8(value.unit);
        if (value.past_threshold) series["past_threshold"] = *value.past_threshold;
        if (!value.caveat.empty()) series["caveat"] = text::valid_utf8(value.caveat);
    } else if (value.event) {
        add_event(series, *value.event, id.name != "events");
    } else {
        series["value"] = value.number;
    }
    series["labels"] = labels_of(id.labels);
    return series;
}

Json errors_of(const std::vector<Finding>& findings) {
    Json errors = Json::array();
    for (const Finding& finding : findings) {
        Json details = Json::object();
        for (const auto& detail : finding.details)
            std::visit([&](const auto& value) { details[detail.first] = value; }, detail.second);
        errors.push_back({{"what", finding.what},
                          {"count", finding.count},
                          {"first_time", finding.first_time ? Json(timestamp(*finding.first_time)) : Json()},
                          {"labels", labels_of(finding.labels)},
                          {"details", details},
                          {"hint", text::valid_utf8(finding.hint)}});
    }
    return errors;
}

// In ASCII, a line is as harmless on a terminal as in a file.
std::string line_of(const Json& object) { return object.dump(-1, ' ', true) + "\n"; }

Json health_of(const Health& health) {
    constexpr std::array kStates{"on", "off", "unavailable"};
    Json unobserved = Json::array();
    for (const Unobserved& entry : health.unobserved)
        unobserved.push_back({{"series", entry.series},
                              {"labels", labels_of(entry.labels)},
                              {"reason", text::valid_utf8(entry.reason)}});
    Json sources = Json::array();
    for (const SourceState& source : health.sources) {
        sources.push_back({{"name", source.name}, {"state", kStates.at(source.state)}});
        if (source.state != SourceState::on) sources.back()["reason"] = text::valid_utf8(source.reason);
    }
    return {{"complete", health.complete()},
            {"lost", health.lost},
            {"unobserved", unobserved},
            {"sources", sources},
            {"notes", texts(health.notes)}};
}

}  // namespace

std::string render_json(const Report& report) {
    Json series = Json::array();
    for (const auto& [id, value] : report.series) series.push_back(series_of(id, value));
    const Json line{{"schema", kSchema},
                    {"type", report.type == Report::total ? "total" : "interval"},
                    {"host", text::valid_utf8(report.host)},
                    {"rank", report.rank ? Json(*report.rank) : Json()},
                    {"command", texts(report.command)},
                    {"start", timestamp(report.start)},
                    {"time", timestamp(report.start + report.elapsed)},
                    {"elapsed_ns", report.elapsed.count()},
                    {"series", std::move(series)},
                    {"errors", errors_of(report.errors)},
                    {"health", health_of(report.health)}};
    return line_of(line);
}

std::string render_json(const Checkup& checkup) {
    Json checks = Json::array();
    for (const Check& check : checkup.checks) {
        checks.push_back({{"name", text::valid_utf8(check.name)},
                          {"state", Check::kStateNames.at(check.state)},
                          {"detail", text::valid_utf8(check.detail)},
                          {"remedy", text::valid_utf8(check.remedy)}});
    }
    Json features = Json::array();
    for (const Feature& feature : checkup.features)
        features.push_back(
            {{"name", feature.name}, {"works", feature.works}, {"reason", text::valid_utf8(feature.reason)}});
    return line_of({{"schema", kSchema}, {"type", "doctor"}, {"checks", checks}, {"features", features}});
}

std::string render_json(const Listing& listing) {
    Json entries = Json::array();
    for (const Listing::Entry& entry : listing.entries)
        entries.push_back({{"topic", entry.topic},
                           {"name", text::valid_utf8(entry.name)},
                           {"detail", text::valid_utf8(entry.detail)}});
    Json line{{"schema", kSchema}, {"type", "list"}, {"entries", std::move(entries)}};
    if (!listing.notes.empty()) line["notes"] = texts(listing.notes);
    return line_of(line);
}

}  // namespace verbstat
