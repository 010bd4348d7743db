#include "cli/render/csv.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "cli/render/text.h"
#include "loader/model/catalogue.h"

namespace verbstat {
namespace {

constexpr std::array kCsvLeadingColumns{"type", "host", "rank",  "time", "elapsed_ns",
                                        "kind", "name", "value", "unit", "complete"};
constexpr std::array kCsvLabelColumns{"device", "origin", "verb",    "api",   "function",
                                      "module", "opcode", "status",  "errno", "object",
                                      "queue",  "state",  "qp_type", "event", "mode"};
constexpr std::array kCsvTrailingColumns{
    "labels",   "estimate",       "count",   "sum",        "p50",        "p99",
    "max",      "buckets",        "raw",     "probe_cost", "enabled_ns", "running_ns",
    "per_call", "past_threshold", "details", "text"};

// Finished fields, by column.
using CsvRow = std::map<std::string, std::string>;

template <class T>
std::string csv_number(const std::optional<T>& number) {
    return number ? fmt::format("{}", *number) : "";
}

std::string nested_json(uint64_t number) { return std::to_string(number); }

std::string nested_json(const std::string& raw) {
    std::string quoted = "\"";
    for (const char character : text::printable(raw)) {
        if (character == '"' || character == '\\') quoted += '\\';
        quoted += character;
    }
    return quoted + '"';
}

std::string nested_json(const Finding::Detail& detail) {
    return std::visit([](const auto& value) { return nested_json(value); }, detail);
}

std::string nested_json(const Resource::Field& field) {
    if (const auto* word = std::get_if<std::string>(&field)) return nested_json(*word);
    if (const auto* number = std::get_if<uint64_t>(&field)) return nested_json(*number);
    if (const auto* truth = std::get_if<bool>(&field)) return *truth ? "true" : "false";
    return fmt::format("[{}]", fmt::join(std::get<std::vector<uint64_t>>(field), ","));
}

template <class T>
std::string object_field(const std::map<std::string, T>& members) {
    std::string object;
    for (const auto& [name, value] : members)
        object += fmt::format("{}{}:{}", object.empty() ? '{' : ',', nested_json(name), nested_json(value));
    return object.empty() ? "" : csv_field(object + '}');
}

// A row that lacks one of the gap's labels is a sum over it.
bool is_touched_by(const SeriesId& id, const Unobserved& gap) {
    return gap.series == id.name && std::all_of(gap.labels.begin(), gap.labels.end(), [&](const auto& label) {
               const auto own = id.labels.find(label.first);
               return own == id.labels.end() || own->second == label.second;
           });
}

void add_histogram_fields(CsvRow& row, const Histogram& histogram) {
    std::string buckets;
    for (const auto& [edge, count] : histogram.buckets)
        buckets += fmt::format("{}[{},{}]", buckets.empty() ? "" : ",", edge, count);
    row["buckets"] = csv_field(fmt::format("[{}]", buckets));
    row["count"] = std::to_string(histogram.count());
    row["sum"] = std::to_string(histogram.sum);
    if (histogram.sampled) row["estimate"] = "sampled";
    if (histogram.buckets.empty()) return;
    for (const auto& [column, fraction] : {std::pair{"p50", 0.5}, {"p99", 0.99}, {"max", 1.0}})
        row[column] = std::to_string(histogram.quantile(fraction));
}

void add_event_fields(CsvRow& row, const EventCount& count, bool in_calls) {
    row["value"] = csv_number(count.net());
    row["raw"] = std::to_string(count.raw);
    row["enabled_ns"] = std::to_string(count.enabled_ns);
    row["running_ns"] = std::to_string(count.running_ns);
    if (!count.net()) {
        row["complete"] = "false";
    } else if (count.is_scaled()) {
        row["estimate"] = "scaled";
    }
    if (!in_calls) return;
    row["probe_cost"] = std::to_string(count.probe_cost);
    row["per_call"] = csv_number(count.per_call());
}

class CsvTable {
public:
    explicit CsvTable(const Report& report)
        : report_(report),
          columns_(kCsvLeadingColumns.begin(), kCsvLeadingColumns.end()),
          common_{{"type", report.type == Report::total ? "total" : "interval"},
                  {"host", csv_field(report.host)},
                  {"rank", csv_number(report.rank)},
                  {"time", text::timestamp(report.start + report.elapsed)},
                  {"elapsed_ns", std::to_string(report.elapsed.count())},
                  {"complete", report.health.complete() ? "true" : "false"}} {
        for (const std::string column : kCsvLabelColumns) {
            columns_.push_back(column);
            column_of_[column == "qp_type" ? "type" : column] = column;
        }
        for (const std::string& label : report.run.split) {
            if (is_column(label)) continue;
            columns_.push_back(label);
            column_of_[label] = label;
        }
        column_of_.insert({{"host", "host"}, {"rank", "rank"}});
        columns_.insert(columns_.end(), kCsvTrailingColumns.begin(), kCsvTrailingColumns.end());
        if (report.run.subject != Subject::counters) return;
        // Last, so that every other column is where it is in any report.
        for (const char* column : {"port", "counter", "direction", "set"}) {
            columns_.emplace_back(column);
            column_of_[column] = column;
        }
    }

    void add_header() {
        CsvRow names;
        for (const std::string& column : columns_) names[column] = csv_field(column);
        add(names);
    }

    // An interval in which nothing happened has this row alone.
    void add_span() {
        CsvRow row = begin("span", "", {});
        std::string command;
        for (const std::string& word : report_.command)
            command.append(command.empty() ? "" : " ").append(word);
        row["text"] = csv_field(command);
        add(row);
    }

    void add_series(const SeriesId& id, const Value& value) {
        CsvRow row = begin(name_of(value.kind), id.name, id.labels);
        const auto& gaps = report_.health.unobserved;
        if (std::any_of(gaps.begin(), gaps.end(),
                        [&](const Unobserved& gap) { return is_touched_by(id, gap); }))
            row["complete"] = "false";
        if (value.kind == Kind::histogram) {
            add_histogram_fields(row, value.histogram);
        } else if (value.kind == Kind::metric) {
            row["value"] = csv_number(value.ratio);
            row["unit"] = csv_field(value.unit);
            row["past_threshold"] = csv_number(value.past_threshold);
            row["text"] = csv_field(value.caveat);
        } else if (value.event) {
            add_event_fields(row, *value.event, id.name != "events");
        } else {
            row["value"] = std::to_string(value.number);
        }
        add(row);
    }

    void add_finding(const Finding& finding) {
        CsvRow row = begin("error", finding.what, finding.labels);
        row["value"] = std::to_string(finding.count);
        row["details"] = object_field(finding.details);
        row["text"] = csv_field(finding.hint);
        add(row);
    }

    void add_resource(const Resource& resource) {
        CsvRow row = begin("resource", resource.object, {{"device", resource.device}});
        row["details"] = object_field(std::map(resource.fields.begin(), resource.fields.end()));
        add(row);
    }

    void add_spread(const Spread& spread) {
        const auto add_figure = [&](CsvRow row, const Spread::Figure& figure) {
            row["host"] = csv_field(figure.host);
            row["rank"] = csv_number(figure.rank);
            row["value"] = std::to_string(figure.value);
            add(row);
        };
        for (const Spread::Row& compared : spread.rows) {
            const auto begin_one = [&](const char* kind) {
                CsvRow row = begin(kind, compared.id.name, compared.id.labels);
                row["count"] = std::to_string(compared.members);
                return row;
            };
            add_figure(begin_one("min"), compared.least);
            CsvRow median = begin_one("median");
            median["value"] = fmt::format("{}", compared.median);
            add(median);
            add_figure(begin_one("max"), compared.most);
        }
        CsvRow verdict =
            begin(spread.straggler ? "straggler" : "note", spread.straggler ? "wait_ns" : "", {});
        verdict["text"] = csv_field((spread.straggler ? "" : "no straggler is named: ") + spread.verdict);
        spread.straggler ? add_figure(verdict, *spread.straggler) : add(verdict);
    }

    void add_gaps() {
        for (const auto& [cause, count] : report_.health.lost) {
            CsvRow row = begin("lost", cause, {});
            row["value"] = std::to_string(count);
            add(row);
        }
        for (const Unobserved& gap : report_.health.unobserved) {
            CsvRow row = begin("unobserved", gap.series, gap.labels);
            row["complete"] = "false";
            row["text"] = csv_field(gap.reason);
            add(row);
        }
    }

    void add_remarks() {
        for (const SourceState& source : report_.health.sources) {
            CsvRow row = begin("source", source.name, {{"state", kSourceStates.at(source.state)}});
            if (source.state != SourceState::on) row["text"] = csv_field(source.reason);
            add(row);
        }
        for (const std::string& note : report_.health.notes) {
            CsvRow row = begin("note", "", {});
            row["text"] = csv_field(note);
            add(row);
        }
    }

    [[nodiscard]] std::string take() { return std::move(text_); }

private:
    [[nodiscard]] bool is_column(const std::string& name) const {
        return std::ranges::count(columns_, name) + std::ranges::count(kCsvTrailingColumns, name) != 0;
    }

    [[nodiscard]] CsvRow begin(const char* kind, const std::string& name, const Labels& labels) const {
        CsvRow row = common_;
        row["kind"] = kind;
        row["name"] = csv_field(name);
        Labels others;
        for (const auto& [label, value] : labels) {
            if (const auto column = column_of_.find(label); column != column_of_.end()) {
                row[column->second] = csv_field(value);
            } else {
                others[label] = value;
            }
        }
        row["labels"] = object_field(others);
        return row;
    }

    void add(const CsvRow& row) {
        for (const std::string& column : columns_) {
            if (const auto field = row.find(column); field != row.end()) text_ += field->second;
            text_ += &column == &columns_.back() ? kCsvLineEnd : ",";
        }
    }

    const Report& report_;
    std::vector<std::string> columns_;
    std::map<std::string, std::string> column_of_;  // by label
    CsvRow common_;
    std::string text_;
};

bool looks_like_formula(std::string_view field) {
    field.remove_prefix(std::min(field.find_first_not_of(' '), field.size()));
    const bool is_negative_number =
        field.size() > 1 && field[0] == '-' && field.find_first_not_of("0123456789", 1) == std::string::npos;
    return field.find_first_of("=+-@") == 0 && !is_negative_number;
}

}  // namespace

std::string csv_field(std::string_view raw) {
    std::string field = text::printable(raw);
    if (looks_like_formula(field)) field.insert(0, 1, '\'');
    // Where the comma is the decimal mark, spreadsheets split at semicolons.
    if (field.find_first_of("\",;") == std::string::npos) return field;
    std::string quoted = "\"";
    for (const char character : field) quoted.append(character == '"' ? 2 : 1, character);
    return quoted + '"';
}

std::string render_csv(const Report& report, bool with_header) {
    CsvTable table(report);
    if (with_header) table.add_header();
    table.add_span();
    for (const auto& [id, value] : report.series) table.add_series(id, value);
    for (const Finding& finding : report.errors) table.add_finding(finding);
    if (report.resources) {
        for (const Resource& resource : *report.resources) table.add_resource(resource);
    }
    if (report.spread) table.add_spread(*report.spread);
    table.add_gaps();
    if (with_header || report.type == Report::total) table.add_remarks();
    return table.take();
}

}  // namespace verbstat
