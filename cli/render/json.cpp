#include "cli/render/json.h"

#include <fmt/chrono.h>

#include <nlohmann/json.hpp>

#include "cli/render/text.h"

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
    for (const auto& [name, value] : labels) object[name] = text::valid_utf8(value);
    return object;
}

Json series_of(const SeriesId& id, const Value& value) {
    constexpr std::array kKinds{"counter", "gauge", "histogram"};
    Json series{{"name", id.name}, {"kind", kKinds.at(static_cast<size_t>(value.kind))}};
    if (value.kind == Kind::histogram) {
        series["count"] = value.histogram.count();
        series["sum"] = value.histogram.sum;
        series["sampled"] = value.histogram.sampled;
        series["buckets"] = value.histogram.buckets;
    } else {
        series["value"] = value.number;
    }
    series["labels"] = labels_of(id.labels);
    return series;
}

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
                    {"errors", Json::array()},
                    {"health", health_of(report.health)}};
    // In ASCII, the line is as harmless on a terminal as in a file.
    return line.dump(-1, ' ', true) + "\n";
}

}  // namespace verbstat
