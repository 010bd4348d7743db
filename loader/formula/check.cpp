#include <fmt/format.h>

#include <algorithm>
#include <span>
#include <utility>

#include "loader/formula/event_names.h"
#include "loader/formula/program.h"
#include "loader/formula/vocabulary.h"
#include "loader/model/catalogue.h"
#include "loader/model/suggest.h"

namespace verbstat::formula {
namespace {

class Checker {
public:
    Checker(const Program& program, const Run& run,
            const std::function<std::vector<std::string>()>& other_events)
        : program_(program), run_(run), other_events_(other_events) {}

    void check(const Node& node) const {
        const Place& place = node.formula.place;
        for (const Input& input : node.formula.inputs) {
            if (input.form == Input::literal) {
                check_literal(input, place);
            } else if (input.meaning == Input::series) {
                if (const std::string cause = why_absent(input.name, run_); !cause.empty())
                    place.fail(cause, "", input.position);
                check_selectors(input, input.name, place);
            } else if (input.may_be_event() || input.form == Input::source_count) {
                check_event(input, node);
            }
        }
    }

private:
    void check_literal(const Input& input, const Place& place) const {
        if (run_.literals.contains(input.name)) return;
        std::vector<std::string> known;
        for (const auto& literal : run_.literals) known.push_back("#" + literal.first);
        place.fail("this run has no literal " + input.spelling,
                   suggestion(input.spelling, known,
                              known.empty() ? "" : fmt::format("it has {}", fmt::join(known, ", "))),
                   input.position);
    }

    void check_event(const Input& input, const Node& node) const {
        const Place& place = node.formula.place;
        const std::vector<std::string> events = events_named(input.name, run_.events);
        if (events.size() > 1 && !node.is_usual_ipc)
            place.fail(fmt::format("{} could be {}", input.name, fmt::join(events, " or ")),
                       "name one of them", input.position);
        if (!events.empty())
            return check_selectors(input, measures_calls(run_) ? "call_events" : "events", place);
        if (const std::string series = series_of_counter(input.name, run_); !series.empty())
            return check_selectors(input, series, place);
        check_not_off(input.name, place, input.position);
        const auto guards = [&](const Input& other) {
            return other.form == Input::has_event && other.name == input.name;
        };
        if (run_.has_custom_series || std::ranges::any_of(node.formula.inputs, guards)) return;

        std::vector<std::string> generic = hyphenated_events();
        generic.insert(generic.end(), {"cycles", "instructions", "branches"});
        if (!events_named(EventName(input.name).base, generic).empty())
            place.fail("this run does not count the event " + input.name,
                       run_.events.empty() ? "`verbstat list events` shows what this machine can count"
                                           : fmt::format("it counts {}", fmt::join(run_.events, ", ")),
                       input.position);
        std::vector<std::string> known = other_events_ ? other_events_() : std::vector<std::string>{};
        for (const auto* names : {&std::as_const(generic), &program_.names, &run_.events})
            known.insert(known.end(), names->begin(), names->end());
        for (const KnownSeries& series : kKnownSeries) known.emplace_back(series.name);
        for (const auto& counter : run_.counters) known.push_back(counter.first);
        known.emplace_back("elapsed");

        // A misspelt page-faults has been read as a subtraction.
        const auto is_in_word = [](unsigned char letter) {
            return std::isalnum(letter) != 0 || letter == '-' || letter == '_';
        };
        const auto start = place.line.begin() + input.position;
        const std::string word(start, std::find_if_not(start, place.line.end(), is_in_word));
        if (word.size() > input.name.size() && std::ranges::count(known, word) != 0)
            place.fail("'" + word + "' is read as a subtraction", "put the name in quotes", input.position);
        const std::string of_word = word.size() > input.name.size() ? suggestion(word, known, "") : "";
        place.fail(
            fmt::format("there is no series, metric or counted event '{}'",
                        of_word.empty() ? input.name : word),
            of_word.empty() ? suggestion(input.name, known, "`verbstat list` shows the names") : of_word,
            input.position);
    }

    void check_not_off(const std::string& counter, const Place& place, size_t position) const {
        if (run_.counters.contains(counter) && series_of_counter(counter, run_).empty())
            place.fail(counter + " is an optional counter that is off in this run",
                       "switch it on with --with-counters, or `verbstat counters enable`", position);
    }

    void check_selectors(const Input& input, const std::string& series, const Place& place) const {
        const std::vector<std::string> labels = labels_of(series, run_);
        for (const Selector& selector : input.selectors) {
            if (std::ranges::count(labels, selector.label) == 0)
                place.fail(fmt::format("{} has no label '{}' in this run", input.name, selector.label),
                           suggestion(selector.label, labels,
                                      fmt::format("it has {}, and --by adds more", fmt::join(labels, ", "))),
                           selector.position);
            if (selector.label == "counter" && !selector.negated)
                check_not_off(selector.pattern, place, selector.pattern_position);
            const std::vector<std::string> values = values_of(series, selector.label, run_);
            const auto matches = [&](const std::string& value) {
                return selector.accepts(value) != selector.negated;
            };
            const bool is_number = selector.pattern.find_first_not_of("0123456789") == std::string::npos;
            if (!values.empty() && !is_number && selector.pattern != "other" &&
                std::ranges::none_of(values, matches))
                place.fail(fmt::format("no {} is '{}'", selector.label, selector.pattern),
                           suggestion(selector.pattern, values,
                                      selector.label == "verb"      ? "`verbstat list verbs` shows them"
                                      : selector.label == "counter" ? "`verbstat counters` shows them"
                                      : selector.label == "errno"
                                          ? "write it as in ENOMEM"
                                          : fmt::format("there are {}", fmt::join(values, ", "))),
                           selector.pattern_position);
        }
    }

    const Program& program_;
    const Run& run_;
    const std::function<std::vector<std::string>()>& other_events_;
};

}  // namespace

void check_names(const Program& program, const Run& run,
                 const std::function<std::vector<std::string>()>& other_events) {
    const Checker checker(program, run, other_events);
    for (const Node& node : std::span(program.nodes).first(program.in_use)) {
        if (!node.definition.tolerant && !node.is_recorded) checker.check(node);
    }
}

}  // namespace verbstat::formula
