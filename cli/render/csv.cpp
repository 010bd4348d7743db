#include "cli/render/csv.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "cli/render/text.h"
#include "loader/model/catalogue.h"
#include "loader/model/gap_index.h"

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

void add_histogram_fields(CsvRow& row, const Histogram& histogram) {
    std::string buckets;
    for (const auto& [edge, count] : histogram.buckets)
        buckets += fmt::format("{}[{},{}]", buckets.empty() ? "" : ",", edge, count);
    row["buckets"] = csv_field(fmt::format("[{}]", buckets));
    row["count"] = std::to_string(histogram.count());
    row["sum"] = std::to_string(histogram.sum);
    if (histogram.sampled) row["estimate"] = "sampled";
    if (!histogram.has_figures()) return;
    for (const auto& [column, fraction] : {std::pair{"p50", 0.5}, {"p99", 0.99}, {"max", 1.0}})
        row[column] = std::to_string(histogram.quantile(fraction));
}

void add_event_fields(CsvRow& row, const EventCount& count, const EventUnit* unit, bool in_calls) {
    const auto in_unit = [&](const auto& number) {
        return number && unit != nullptr ? fmt::format("{}", static_cast<double>(*number) * unit->scale)
                                         : csv_number(number);
    };
    row["value"] = in_unit(count.net());
    if (unit != nullptr) row["unit"] = csv_field(unit->name);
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
    row["per_call"] = in_unit(count.per_call());
}

class CsvTable {
public:
    explicit CsvTable(const Report& report)
        : report_(report),
          gaps_(report.health.unobserved),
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
        if (gaps_.touches(id)) row["complete"] = "false";
        if (value.kind == Kind::histogram) {
            add_histogram_fields(row, value.histogram);
        } else if (value.kind == Kind::metric) {
            row["value"] = csv_number(value.ratio);
            row["unit"] = csv_field(value.unit);
            row["past_threshold"] = csv_number(value.past_threshold);
            row["text"] = csv_field(value.caveat);
        } else if (value.event) {
            add_event_fields(row, *value.event, report_.run.unit_of(id.labels), id.name != "events");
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
    GapIndex gaps_;
    std::vector<std::string> columns_;
    std::map<std::string, std::string> column_of_;  // by label
    CsvRow common_;
    std::string text_;
};

// What spreadsheets split on. One that is not told of the comma also misses the quotes round a field, so a
// cell may begin after any of these. A tab is a control character, and never appears.
constexpr std::string_view kSeparators = ",;| ";

// `cell` begins with =, +, - or @.
bool is_formula(std::string_view cell) {
    return cell[0] != '-' || cell.size() == 1 || cell.find_first_not_of("0123456789", 1) != std::string::npos;
}

// Commands and hints are full of words such as --size, -d and a lone +, which can call nothing.
bool is_option_or_sign(std::string_view word) {
    return word.size() == 1 ||
           (word[0] == '-' && std::ranges::all_of(word, [](unsigned char letter) {
                return std::isalnum(letter) != 0 ||
                       std::string_view("-_.=,;`\")").find(letter) != std::string_view::npos;
            }));
}

// Puts a ' before each formula. Spaces and quotes in front of one may be dropped, so they do not hide it.
std::string without_formulas(std::string_view text) {
    const auto is_sign = [](char letter) {
        return std::string_view("=+-@").find(letter) != std::string_view::npos;
    };
    const size_t first = std::min(text.find_first_not_of(" \""), text.size());
    std::string safe =
        first < text.size() && is_sign(text[first]) && is_formula(text.substr(first)) ? "'" : "";
    safe += text.substr(0, first);
    bool after_space = false;
    bool after_mark = false;
    for (size_t at = first; at < text.size(); ++at) {
        const char next = text[at];
        if (is_sign(next) && (after_mark || after_space)) {
            const std::string_view rest = text.substr(at);
            if (after_mark || !is_option_or_sign(rest.substr(0, rest.find(' ')))) safe += '\'';
        }
        safe += next;
        if (next == '"') continue;
        after_space = next == ' ';
        after_mark = after_space ? after_mark : kSeparators.find(next) != std::string_view::npos;
    }
    return safe;
}

}  // namespace

std::string csv_field(std::string_view raw) {
    std::string field = without_formulas(text::printable(raw));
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
