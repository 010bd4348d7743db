#include "cli/render/sections.h"

#include "loader/model/run.h"

namespace verbstat {
namespace {

bool succeeded(const SeriesId& id) {
    return !id.labels.contains("status") || id.labels.at("status") == "success";
}
bool failed(const SeriesId& id) { return !succeeded(id); }
bool of_function(const SeriesId& id) { return id.labels.contains("function"); }
bool of_verb(const SeriesId& id) {
    return !of_function(id) && (id.name != "ipc" || id.labels.contains("verb"));
}

std::vector<Column> call_columns(Subject subject) {
    std::vector<Column> columns{{subject == Subject::verbs ? "count" : "calls", "calls", Show::count},
                                {"rate", "calls", Show::rate},
                                {"mean", "call_ns", Show::mean_time},
                                {"p50", "call_ns", Show::median_time},
                                {"p99", "call_ns", Show::tail_time},
                                {"cpu/call", "call_cpu_ns", Show::time_per_call},
                                {"probes", "call_probe_ns", Show::time_per_call},
                                {"ipc", "ipc", Show::ratio}};
    if (subject == Subject::functions)
        columns.insert(columns.begin() + 1, {"timed", "call_ns", Show::count_if_not_all});
    return columns;
}

}  // namespace

const std::vector<Section>& sections() {
    static const std::vector<Section> all{
        {"Failed calls",
         {{"count", "failures", Show::count}, {"rate", "failures", Show::rate}},
         nullptr,
         Tone::bad},
        {"Failed completions",
         {{"count", "completions", Show::count}, {"rate", "completions", Show::rate}},
         failed,
         Tone::bad,
         true},
        {"Requests sent",
         {{"count", "send_wrs", Show::count},
          {"rate", "send_wrs", Show::rate},
          {"bytes", "send_bytes", Show::bytes},
          {"throughput", "send_bytes", Show::byte_rate}},
         nullptr,
         Tone::plain,
         true},
        {"Request sizes",
         {{"mean", "send_size", Show::mean_size},
          {"p50", "send_size", Show::median_size},
          {"max", "send_size", Show::largest_size}}},
        {"Receives",
         {{"posted", "recv_wrs", Show::count},
          {"rate", "recv_wrs", Show::rate},
          {"buffers", "recv_buffer_bytes", Show::bytes},
          {"received", "recv_bytes", Show::bytes},
          {"throughput", "recv_bytes", Show::byte_rate}},
         nullptr,
         Tone::plain,
         true},
        {"Completions",
         {{"count", "completions", Show::count}, {"rate", "completions", Show::rate}},
         succeeded,
         Tone::plain,
         true},
        {"Empty polls", {{"count", "empty_polls", Show::count}, {"rate", "empty_polls", Show::rate}}},
        {"Calls", call_columns(Subject::verbs), of_verb},
        {"Functions", call_columns(Subject::functions), of_function},
        {"Time to completion",
         {{"samples", "completion_ns", Show::count},
          {"mean", "completion_ns", Show::mean_time},
          {"p50", "completion_ns", Show::median_time},
          {"p99", "completion_ns", Show::tail_time}}},
        {"Outstanding requests",
         {{"send", "outstanding", Show::count, "send"},
          {"recv", "outstanding", Show::count, "recv"},
          {"unconfirmed", "unconfirmed", Show::count},
          {"idle", "idle_ns", Show::duration}}},
        {"Commands to the kernel", {{"count", "commands", Show::count}, {"rate", "commands", Show::rate}}},
        {"Management datagrams",
         {{"count", "mads", Show::count},
          {"rate", "mads", Show::rate},
          {"buffers posted", "mad_buffers", Show::count}}},
        {"Connection events", {{"count", "cm_events", Show::count}}},
        {"Asynchronous events", {{"count", "async_events", Show::count}}},
        {"Open QPs", {{"count", "qps", Show::count}}},
        {"Objects",
         {{"created", "created", Show::count},
          {"destroyed", "destroyed", Show::count},
          {"left open", "reaped", Show::count},
          {"live", "live", Show::count}}},
        {"Destinations of address handles",
         {{"created", "ah_destinations_created", Show::count},
          {"destroyed", "ah_destinations_destroyed", Show::count},
          {"live", "ah_destinations", Show::count}}},
        {"Memory", {{"registered", "registered_bytes", Show::bytes}}},
    };
    return all;
}

}  // namespace verbstat
