#include "cli/arguments.h"

#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

#include "cli/option_kinds.h"
#include "loader/model/run.h"

namespace verbstat {
namespace {

using Words = std::vector<std::string>;

void add_targets(CLI::App& app, SessionOptions& options) {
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
    add_each(app, "-C,--cpu", "CPUS", "Only these CPUs, such as 0-3,8", [&options](const std::string& list) {
        const auto cpus = parse_cpus(list);
        if (!cpus)
            throw UsageError("-C cannot be '" + list + "'",
                             "give CPUs below " + std::to_string(kMostCpus) + ", as in 0-3,8");
        if (!options.cpus) options.cpus.emplace();
        options.cpus->insert(cpus->begin(), cpus->end());
    });
}

void add_grouping(CLI::App& app, Grouping& grouping, Subject subject) {
    Choices<bool Grouping::*> labels{
        {"process", &Grouping::process}, {"thread", &Grouping::thread},     {"qp", &Grouping::qp},
        {"cgroup", &Grouping::cgroup},   {"consumer", &Grouping::consumer}, {"caller", &Grouping::caller},
        {"cpu", &Grouping::cpu}};
    if (subject == Subject::verbs) labels.emplace_back("verb", &Grouping::verb);
    add_list(app, "--by", "LABEL,...", "Split by " + names_of(labels, ", "),
             [&grouping, labels](const std::string& word) { grouping.*choose("--by", word, labels) = true; });
}

void add_verb_options(CLI::App& app, SessionOptions& options) {
    add_text(app, "-d,--device", options.device, "DEV[/PORT]", "Only this device");
    add_choice(app, "--data-path", options.data_path,
               {{"auto", DataPath::automatic},
                {"preload", DataPath::preload},
                {"uprobe", DataPath::uprobe},
                {"off", DataPath::off}},
               "How user-space posts and polls are counted");
    add_limit(app, "--max-chain", options.limits.chain, 1 << 23, "Requests walked in one post");
    add_limit(app, "--max-objects", options.limits.objects, 1 << 26, "Live objects tracked");
}

void add_format_options(CLI::App& app, Format& format) {
    auto* named = add_choice(app, "--format", format, {{"table", Format::table}, {"json", Format::json}},
                             "The report's format");
    app.add_flag_callback(
           "-j,--json", [&format] { format = Format::json; }, "The same as --format json")
        ->excludes(named);
}

void add_run_options(CLI::App& app, StatRequest& request, Subject subject) {
    SessionOptions& options = request.session;
    add_targets(app, options);
    add_texts(app, "-e,--event", options.events, "EVENT,...", "Count these events, in perf's syntax");
    add_time(app, "-I,--interval", options.interval, "MS", 1, "Also report at this interval");
    add_time(app, "-D,--delay", options.delay, "MS", 0, "Leave out this much warm-up");
    add_time(app, "--duration", options.duration, "SECONDS", 0.001, "Stop counting after this long");
    add_grouping(app, options.grouping, subject);
    if (subject == Subject::verbs) add_verb_options(app, options);
    add_choice(app, "--attach", options.mechanism,
               {{"auto", Mechanism::automatic}, {"fentry", Mechanism::fentry}, {"kprobe", Mechanism::kprobe}},
               "How kernel functions are probed");
    add_texts(app, "--bpf", options.bpf_objects, "FILE.o",
              "Load this BPF object, and report its per-CPU maps");
    add_text(app, "--user", options.user, "NAME", "Run CMD as this user (under sudo: the caller)");
    add_limit(app, "--max-rows", options.limits.rows, VS_MAX_ROWS,
              "Processes or threads, and QPs, told apart");
    add_format_options(app, request.format);
    add_text(app, "-o,--output", request.output, "FILE", "Write to a file; %h host, %p PID, %r rank");
    app.add_flag("--strict", request.strict, "Exit with 4 if the report is incomplete");
}

CLI::App& add_stat(CLI::App& parent, StatRequest& request) {
    CLI::App& app = *parent.add_subcommand(
        "stat", "Count the verbs of a command, of running processes or of the whole machine");
    app.footer(
        "With `-- CMD...`, counts CMD and its descendants; after -p, -t, --cgroup or --comm, CMD "
        "only\nbounds the run. With no target, counts the whole machine.");
    add_run_options(app, request, Subject::verbs);
    // As in perf, the first word that is no option starts the command.
    return *app.prefix_command();
}

CLI::App& add_func(CLI::App& parent, StatRequest& request) {
    CLI::App& app =
        *parent.add_subcommand("func", "Measure the calls, latency, events and IPC of any functions");
    app.footer(
        "verbstat func FUNCTION... [OPTIONS] [-- CMD...]\n\n"
        "A FUNCTION is the kernel's (vfs_read, ib_core:rdma_create_ah) or a file's (./app:compute,\n"
        "libc.so.6:malloc), and may be a glob. Targets are those of stat. `-e none` measures time alone.");
    add_run_options(app, request, Subject::functions);
    // As a positional option, a glob in brackets would be split like a list.
    return *app.allow_extras();
}

CLI::App& add_list_command(CLI::App& parent, ListRequest& request) {
    CLI::App& app = *parent.add_subcommand("list", "List events, verbs, series or functions");
    app.footer(
        "verbstat list [events|verbs|series] [GLOB...]\nverbstat list functions FUNCTION...\n\n"
        "Tracepoints and vendors' events appear when a glob asks for them.");
    add_format_options(app, request.format);
    return *app.allow_extras();
}

CLI::App& add_doctor(CLI::App& parent, DoctorRequest& request) {
    CLI::App& app =
        *parent.add_subcommand("doctor", "Say what will work on this machine, and how to fix the rest");
    add_format_options(app, request.format);
    app.add_flag("--strict", request.strict, "Exit with 4 unless every check is ok");
    return app;
}

void refuse_option(const CLI::App& app, const std::string& word) {
    if (word.starts_with('-'))
        throw UsageError("there is no option '" + word + "'", "see `verbstat " + app.get_name() + " --help`");
}

// The words that no option took.
Words operands(const CLI::App& app) {
    Words words = app.remaining();
    for (const std::string& word : words) refuse_option(app, not_empty("a name", word));
    return words;
}

// `tail` is the line from `--` on, which is part of the command if that has begun.
void set_command(SessionOptions& options, Words begun, const Words& tail) {
    if (tail.size() == 1 && begun.empty())
        throw UsageError("nothing follows `--`", "put the command to launch there");
    begun.insert(begun.end(), tail.begin() + (begun.empty() && !tail.empty() ? 1 : 0), tail.end());
    if (begun.empty() && !options.user.empty())
        throw UsageError("--user needs a command", "put one after `--`");
    options.command = std::move(begun);
}

}  // namespace

Request parse_arguments(std::vector<std::string> arguments) {
    CLI::App app("perf stat for RDMA: what programs do with verbs, what failed, and what it cost",
                 "verbstat");
    app.get_formatter()->column_width(40);
    app.option_defaults()->take_last();
    app.set_version_flag("--version", "verbstat " VERBSTAT_VERSION);
    StatRequest run;
    ListRequest list;
    DoctorRequest doctor;
    const CLI::App& stat_command = add_stat(app, run);
    const CLI::App& func_command = add_func(app, run);
    const CLI::App& list_command = add_list_command(app, list);
    add_doctor(app, doctor);
    app.require_subcommand(0, 1);

    // The parser never sees the command, so that none of its words can be taken for ours.
    const auto dashes = std::find(arguments.begin(), arguments.end(), "--");
    const Words tail(dashes, arguments.end());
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
    if (app.get_subcommands().empty())
        throw UsageError("no command was given", "try `verbstat stat -- PROGRAM`, or see `verbstat --help`");

    if (stat_command.parsed()) {
        const Words begun = stat_command.remaining();
        if (!begun.empty()) refuse_option(stat_command, begun[0]);
        set_command(run.session, begun, tail);
        return run;
    }
    if (func_command.parsed()) {
        run.session.functions = operands(func_command);
        if (run.session.functions.empty())
            throw UsageError("no function was named", "try `verbstat func ./PROGRAM:FUNCTION -- ./PROGRAM`");
        set_command(run.session, {}, tail);
        return run;
    }
    if (!tail.empty()) throw UsageError(first + " launches no command", "leave out `--` and what follows");
    if (!list_command.parsed()) return doctor;
    list.set_words(operands(list_command));
    return list;
}

}  // namespace verbstat
