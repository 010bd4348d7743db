#include "cli/arguments.h"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <algorithm>
#include <charconv>

#include "loader/model/error.h"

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

// An empty word is usually an unset shell variable, and must not quietly mean "everything".
const std::string& not_empty(const std::string& option, const std::string& word) {
    if (word.empty())
        throw UsageError(option.substr(0, option.find(',')) + " cannot be empty",
                         "give it a value or leave it out");
    return word;
}

// For an option that may be repeated.
void add_each(CLI::App& app, const std::string& option, const std::string& type, const std::string& help,
              const std::function<void(const std::string&)>& take) {
    const auto take_each = [option, take](const std::vector<std::string>& words) {
        for (const std::string& word : words) take(not_empty(option, word));
    };
    app.add_option_function<std::vector<std::string>>(option, take_each, help)
        ->allow_extra_args(false)
        ->take_all()
        ->type_name(type);
}

// Items are separated by commas, or by white space as pidof and pgrep print them.
void add_list(CLI::App& app, const std::string& option, const std::string& type, const std::string& help,
              const std::function<void(const std::string&)>& take) {
    add_each(app, option, type, help, [option, take](std::string list) {
        std::replace(list.begin(), list.end(), ',', ' ');
        std::istringstream items(list);
        std::string item;
        while (items >> item) take(item);
        not_empty(option, item);
    });
}

void add_texts(CLI::App& app, const std::string& option, std::vector<std::string>& target,
               const std::string& type, const std::string& help) {
    add_each(app, option, type, help, [&target](const std::string& word) { target.push_back(word); });
}

void add_text(CLI::App& app, const std::string& option, std::string& target, const std::string& type,
              const std::string& help) {
    app.add_option_function<std::string>(
           option, [option, &target](const std::string& word) { target = not_empty(option, word); }, help)
        ->type_name(type);
}

void add_session_options(CLI::App& app, SessionOptions& options) {
    app.add_flag("-a,--all", options.machine_wide, "The whole machine, kernel consumers included");
    constexpr uint32_t kHighestPid = 1 << 22;
    add_list(app, "-p,--pid", "PID,...", "These running processes, and their later children",
             [&options](const std::string& word) {
                 options.pids.push_back(number_in<uint32_t>("-p", word, 1, kHighestPid));
             });
    add_list(app, "-t,--tid", "TID,...", "These running threads", [&options](const std::string& word) {
        options.tids.push_back(number_in<uint32_t>("-t", word, 1, kHighestPid));
    });
    add_texts(app, "--cgroup", options.cgroups, "PATH",
              "Processes in this cgroup or below, present and future");
    add_texts(app, "--comm", options.comms, "NAME", "Processes of this name, present and future");
    add_text(app, "-d,--device", options.device, "DEV[/PORT]", "Only this device");
    add_time(app, "-I,--interval", options.interval, "MS", 1, "Also report at this interval");
    add_time(app, "-D,--delay", options.delay, "MS", 0, "Leave out this much warm-up");
    add_time(app, "--duration", options.duration, "SECONDS", 0.001, "Stop counting after this long");
    const Choices<bool Grouping::*> labels{
        {"process", &Grouping::process}, {"thread", &Grouping::thread},     {"qp", &Grouping::qp},
        {"cgroup", &Grouping::cgroup},   {"consumer", &Grouping::consumer}, {"caller", &Grouping::caller},
        {"cpu", &Grouping::cpu}};
    add_list(app, "--by", "LABEL,...", "Split by " + names_of(labels, ", "),
             [&options, labels](const std::string& word) {
                 options.grouping.*choose("--by", word, labels) = true;
             });
    add_choice(app, "--data-path", options.data_path,
               {{"auto", DataPath::automatic},
                {"preload", DataPath::preload},
                {"uprobe", DataPath::uprobe},
                {"off", DataPath::off}},
               "How user-space posts and polls are counted");
    add_choice(app, "--attach", options.mechanism,
               {{"auto", Mechanism::automatic}, {"fentry", Mechanism::fentry}, {"kprobe", Mechanism::kprobe}},
               "How kernel functions are probed");
    add_text(app, "--user", options.user, "NAME", "Run CMD as this user (under sudo: the caller)");
    add_limit(app, "--max-chain", options.limits.chain, 1 << 23, "Requests walked in one post");
    add_limit(app, "--max-objects", options.limits.objects, 1 << 26, "Live objects tracked");
    add_limit(app, "--max-rows", options.limits.rows, VS_MAX_ROWS,
              "Processes or threads, and QPs, told apart");
}

void add_format_options(CLI::App& app, Format& format) {
    auto* named = add_choice(app, "--format", format, {{"table", Format::table}, {"json", Format::json}},
                             "The report's format");
    app.add_flag_callback(
           "-j,--json", [&format] { format = Format::json; }, "The same as --format json")
        ->excludes(named);
}

CLI::App* add_stat(CLI::App& parent, StatRequest& request) {
    CLI::App& app = *parent.add_subcommand(
        "stat", "Count the verbs of a command, of running processes or of the whole machine");
    app.footer(
        "With `-- CMD...`, counts CMD and its descendants; after -p, -t, --cgroup or --comm, CMD "
        "only\nbounds the run. With no target, counts the whole machine.");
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
    DoctorRequest doctor;
    CLI::App& doctor_command =
        *app.add_subcommand("doctor", "Say what will work on this machine, and how to fix the rest");
    add_format_options(doctor_command, doctor.format);
    doctor_command.add_flag("--strict", doctor.strict, "Exit with 4 unless every check is ok");
    app.require_subcommand(0, 1);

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
    if (doctor_command.parsed() && !command.empty())
        throw UsageError("doctor launches no command", "leave out `--` and what follows");
    if (doctor_command.parsed()) return doctor;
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
