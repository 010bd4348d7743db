#include "cli/render/prometheus_text.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <utility>

#include "cli/render/text.h"
#include "loader/model/catalogue.h"

namespace verbstat::prometheus {
namespace {

bool is_word_character(char letter) {
    return (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z') ||
           (letter >= '0' && letter <= '9') || letter == '_';
}

// Whether the text starts with what the escaping of some byte would give. systemd's \x2d does not.
bool mimics_escape(std::string_view text) {
    if (text.size() < 4 || !text.starts_with("\\x")) return false;
    unsigned byte = 0;
    return std::from_chars(&text[2], &text[2] + 2, byte, 16).ptr == &text[2] + 2 &&
           (byte < ' ' || byte > '~' || byte == '\\');
}

void append_value(std::string& text, std::string_view raw) {
    const auto is_special = [](char letter) { return letter == '\\' || letter == '"' || letter == '\n'; };
    while (!raw.empty()) {
        const std::string_view run(raw.begin(), std::ranges::find_if(raw, is_special));
        if (std::ranges::all_of(run, [](char letter) { return letter >= ' ' && letter <= '~'; })) {
            text += run;
        } else {
            for (const char letter : text::printable(run)) text.append(letter == '\\' ? 2 : 1, letter);
        }
        raw.remove_prefix(run.size());
        if (raw.empty()) return;
        text += mimics_escape(raw) ? R"(\\x5c)"
                : raw[0] == '\n'   ? R"(\n)"
                : raw[0] == '"'    ? R"(\")"
                                   : R"(\\)";
        raw.remove_prefix(1);
    }
}

// Prometheus gives these a meaning of its own, and keeps names that start with two underscores.
bool is_usable_label(std::string_view name) {
    return !name.empty() && std::ranges::all_of(name, is_word_character) &&
           (name[0] < '0' || name[0] > '9') && !name.starts_with("__") && name != "le" &&
           name != "quantile" && name != "job" && name != "instance";
}

Labels with_usable_names(const Labels& labels) {
    Labels renamed;
    for (const auto& [name, value] : labels) {
        std::string usable = identifier(name);
        if (!is_usable_label(usable)) usable.insert(0, "key_");
        while (usable != name && (labels.contains(usable) || renamed.contains(usable))) usable += '_';
        renamed.emplace(std::move(usable), value);
    }
    return renamed;
}

void append_usable_labels(std::string& text, const Labels& labels) {
    const char* separator = "";
    for (const auto& [name, value] : labels) {
        text.append(std::exchange(separator, ",")).append(name).append("=\"");
        append_value(text, value);
        text += '"';
    }
}

void end_line(std::string& text, uint64_t value) {
    const fmt::format_int digits(value);
    text.append(digits.data(), digits.size()) += '\n';
}

}  // namespace

std::string identifier(std::string_view raw) {
    std::string name(raw);
    std::ranges::replace_if(
        name, [](char letter) { return !is_word_character(letter); }, '_');
    return name;
}

void append_labels(std::string& text, const Labels& labels) {
    if (std::ranges::all_of(labels, [](const auto& label) { return is_usable_label(label.first); })) {
        append_usable_labels(text, labels);
    } else {
        append_usable_labels(text, with_usable_names(labels));
    }
}

void Page::family(std::string name, Kind kind, std::string_view help) {
    name_ = std::move(name);
    heading_ = "# HELP " + name_ + ' ';
    for (const char letter : text::printable(help)) heading_.append(letter == '\\' ? 2 : 1, letter);
    heading_ += fmt::format("\n# TYPE {} {}\n", name_, name_of(kind == Kind::metric ? Kind::gauge : kind));
}

void Page::begin_series(const Labels& labels) {
    text_ += heading_;
    heading_.clear();
    labels_.clear();
    append_labels(labels_, labels);
}

void Page::begin_line(std::string_view suffix, std::string_view edge) {
    text_.append(name_).append(suffix);
    if (!labels_.empty() || !edge.empty()) {
        (text_ += '{') += labels_;
        if (!edge.empty()) text_.append(labels_.empty() ? "le=\"" : ",le=\"").append(edge) += '"';
        text_ += '}';
    }
    text_ += ' ';
}

void Page::sample(const Labels& labels, uint64_t value) {
    begin_series(labels);
    begin_line("");
    end_line(text_, value);
}

void Page::real_sample(const Labels& labels, double value) {
    begin_series(labels);
    begin_line("");
    text_.append(fmt::to_string(value)) += '\n';
}

void Page::histogram(const Labels& labels, const Histogram& histogram, const std::vector<Edge>& edges,
                     double per_unit) {
    begin_series(labels);
    uint64_t below = 0;
    auto bucket = histogram.buckets.begin();
    for (const Edge& edge : edges) {
        for (; bucket != histogram.buckets.end() && bucket->first <= edge.value; ++bucket)
            below += bucket->second;
        begin_line("_bucket", edge.label);
        end_line(text_, below);
    }
    begin_line("_bucket", "+Inf");
    end_line(text_, histogram.count());
    begin_line("_sum");
    if (per_unit == 1) {
        end_line(text_, histogram.sum);
    } else {
        text_.append(fmt::to_string(static_cast<double>(histogram.sum) / per_unit)) += '\n';
    }
    begin_line("_count");
    end_line(text_, histogram.count());
}

}  // namespace verbstat::prometheus
