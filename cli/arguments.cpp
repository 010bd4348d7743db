#include "cli/arguments.h"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <algorithm>
#include <charconv>

namespace verbstat {
namespace {

using std::chrono::nanoseconds;

template <class T>
using Choices = std::vector<std::pair<std::string, T>>;

template <class T>
std::string names_of(const Choices<T>& choices, const char* separator) {
    std::string names;
    for (const auto& [name, value] : choices) names += (names.empty() ? "" : separator) + name;
    return names;
}

template <class T>
T choose(const std::string& option, const std::string& word, const Choices<T>& choices) {
    const auto found = std::find_if(choices.begin(), choices.end(),
                                    [&](const auto& choice) { return choice.first == word; });
    if (found == choices.end())
        throw UsageError(option + " cannot be '" + word + "'", "choose from " + names_of(choices, ", "));
    return found->second;
}

template <class T>
CLI::Option* add_choice(CLI::App& app, const std::string& option, T& target, Choices<T> choices,
                        const std::string& help) {
    const auto set = [option, &target, choices](const std::string& word) {
        target = choose(option, word, choices);
    };
    return app.add_option_function<std::string>(option, set, help)->type_name(names_of(choices, "|"));
}

// Decimal and in range, which rules out "nan", "010" as octal and "-1" as a huge number.
template <class Number>
Number number_in(const std::string& option, const std::string& word, Number low, Number high) {
    Number number{};
    const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), number);
    if (error == std::errc() && end == word.data() + word.size() && number >= low && number <= high)
        return number;
    std::ostringstream remedy;
    remedy.precision(10);
    remedy << "give a " << (std::is_integral_v<Number> ? "whole " : "") << "number from " << low << " to "
           << high;
    throw UsageError(option + " cannot be '" + word + "'", remedy.str());
}

template <class Target>
void add_time(CLI::App& app, const std::string& option, Target& target, const char* unit, double low,
              const std::string& help) {
    const double scale = unit == std::string("MS") ? 1e6 : 1e9;
    const auto set = [option, &target, scale, low](const std::string& word) {
        constexpr double kLongestNs = 1e18;
        const std::string name = option.substr(0, option.find(','));
        target = nanoseconds(static_cast<int64_t>(number_in(name, word, low, kLongestNs / scale) * scale));
    };
    app.add_option_function<std::string>(option, set, help)->type_name(unit);
}

void add_limit(CLI::App& app, const std::string& option, uint32_t& target, uint32_t high,
               const std::string& help) {
    const auto set = [option, &target, high](const std::string& word) {
        target = number_in<uint32_t>(option, word, 1, high);
    };
    app.add_option_function<std::string>(option, set, help + " (" + std::to_string(target) + ")")
        ->type_name("N")
        ->group("Kernel limits");
}

void add_list(CLI::App& app, const std::string& option, const std::string& type, const std::string& help,
              const std::function<void(const std::string&)>& take) {
    const auto take_each = [take](const std::vector<std::string>& words) {
        std::for_each(words.begin(), words.end(), take);
    };
    app.add_option_function<std::vector<std::string>>(option, take_each, help)
        ->delimiter(',')
        ->allow_extra_args(false)
        ->take_all()
        ->type_name(type);
}

void add_text(CLI::App& app, const std::string& option, std::string& target, const std::string& type,
              const std::string& help) {
    const auto set = [option, &target](const std::string& word) {
        // It is usually an unset shell variable, and must not quietly mean "everything".
        if (word.empty())
            throw UsageError(option.substr(0, option.find(',')) + " cannot be empty",
                             "give it a value or leave it out");
        target = word;
    };
    app.add_option_function<std::string>(option, set, help)->type_name(type);
}

void add_session_options(CLI::App& app, SessionOptions& options) {
    app.add_flag("-a,--all", options.machine_wide, "The whole machine, kernel consumers included");
    add_text(app, "-d,--device", options.device, "DEV[/PORT]", "Only this device");
    add_time(app, "-I,--interval", options.interval, "MS", 1, "Also report at this interval");
    add_time(app, "-D,--delay", options.delay, "MS", 0, "Leave out this much warm-up");
    add_time(app, "--duration", options.duration, "SECONDS", 0.001, "Stop counting after this long");
    const Choices<bool Grouping::*> labels{
        {"process", &Grouping::process}, {"thread", &Grouping::thread}, {"cpu", &Grouping::cpu}};
    add_list(app, "--by", "LABEL,...", "Split by " + names_of(labels, ", "),
             [&options, labels](const std::string& word) {
                 options.grouping.*choose("--by", word, labels) = true;
             });
    add_choice(app, "--data-path", options.data_path,
               {{"auto", DataPath::automatic}, {"preload", DataPath::preload}, {"off", DataPath::off}},
               "How user-space posts and polls are counted");
    add_choice(app, "--attach", options.mechanism,
               {{"auto", Mechanism::automatic}, {"fentry", Mechanism::fentry}, {"kprobe", Mechanism::kprobe}},
               "How kernel functions are probed");
    add_text(app, "--user", options.user, "NAME", "Run CMD as this user (under sudo: the caller)");
    add_limit(app, "--max-chain", options.limits.chain, 1 << 23, "Requests walked in one post");
    add_limit(app, "--max-objects", options.limits.objects, 1 << 26, "Live objects tracked");
    add_limit(app, "--max-rows", options.limits.rows, VS_MAX_ROWS, "Processes and threads told apart");
}

void add_format_options(CLI::App& app, Format& format) {
    auto* named = add_choice(app, "--format", format, {{"table", Format::table}, {"json", Format::json}},
                             "The report's format");
    app.add_flag_callback(
           "-j,--json", [&format] { format = Format::json; }, "The same as --format json")
        ->excludes(named);
}

CLI::App* add_stat(CLI::App& parent, StatRequest& request) {
    CLI::App& app = *parent.add_subcommand("stat", "Count the verbs of a command or of the whole machine");
    app.footer("With `-- CMD...`, counts CMD and its descendants. With no target, counts the whole machine.");
    add_session_options(app, request.session);
    add_format_options(app, request.format);
    add_text(app, "-o,--output", request.output, "FILE", "Write to a file; %h host, %p PID, %r rank");
    app.add_flag("--strict", request.strict, "Exit with 4 if the report is incomplete");
    // As in perf, the first word that is no option starts the command.
    app.prefix_command();
    return &app;
}

}  // namespace

Request parse_arguments(std::vector<std::string> arguments) {
    CLI::App app("perf stat for RDMA: what programs do with verbs, what failed, and what it cost",
                 "verbstat");
    app.get_formatter()->column_width(40);
    app.option_defaults()->take_last();
    app.set_version_flag("--version", "verbstat " VERBSTAT_VERSION);
    StatRequest stat;
    const CLI::App* stat_command = add_stat(app, stat);

    // The parser never sees the command, so that none of its words can be taken for ours.
    const auto dashes = std::find(arguments.begin(), arguments.end(), "--");
    const std::vector<std::string> command(dashes, arguments.end());
    arguments.erase(dashes, arguments.end());
    const std::string first = arguments.empty() ? "" : arguments.front();
    std::reverse(arguments.begin(), arguments.end());
    try {
        app.parse(arguments);
    } catch (const CLI::CallForVersion& version) {
        return Answer{version.what() + std::string("\n")};
    } catch (const CLI::CallForHelp&) {
        return Answer{app.help()};
    } catch (const CLI::ParseError& error) {
        if (app.get_subcommands().empty())
            throw UsageError("there is no command '" + first + "'", "see `verbstat --help`");
        throw UsageError(error.what(), "see `verbstat " + first + " --help`");
    }
    if (!stat_command->parsed())
        throw UsageError("no command was given", "try `verbstat stat -- PROGRAM`, or see `verbstat --help`");

    std::vector<std::string>& words = stat.session.command = stat_command->remaining();
    if (!words.empty() && words[0].starts_with('-'))
        throw UsageError("there is no option '" + words[0] + "'", "see `verbstat stat --help`");
    if (command.size() == 1 && words.empty())
        throw UsageError("nothing follows `--`", "put the command to launch there");
    words.insert(words.end(), command.begin() + (words.empty() && !command.empty() ? 1 : 0), command.end());
    if (words.empty() && !stat.session.user.empty())
        throw UsageError("--user needs a command", "put one after `--`");
    return stat;
}

}  // namespace verbstat
