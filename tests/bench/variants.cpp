#include "variants.h"

#include <bpf/libbpf.h>
#include <fmt/core.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <nlohmann/json.hpp>
#include <sstream>
#include <stdexcept>
#include <system_error>
#include <vector>

#include "process.h"
#include "protocol.h"
#include "uprobe_pair.skel.h"

namespace bench {
namespace {

// Sized so that a batch takes about a millisecond either way, well within a time slice.
constexpr uint64_t kFastBatch = 200'000;
constexpr uint64_t kProbedBatch = 500;

using Skeleton = std::unique_ptr<uprobe_pair_bpf, decltype(&uprobe_pair_bpf__destroy)>;
using Link = std::unique_ptr<bpf_link, decltype(&bpf_link__destroy)>;

template <typename Values>
Values tagged_line(const std::string& output, const std::string& tag) {
    const size_t position = output.find(tag);
    std::istringstream line(position == std::string::npos ? "" : output.substr(position + tag.size()));
    Values values{};
    for (auto& value : values) line >> value;
    if (!line) throw std::runtime_error(fmt::format("no {} line in this output:\n{}", tag, output));
    return values;
}

void expect(const char* who, const char* what, uint64_t counted, uint64_t truth) {
    if (counted != truth) {
        throw std::runtime_error(fmt::format("{} counted {} {}, not {}", who, counted, what, truth));
    }
}

// Posts, polls, requests, bytes and completions.
using Counts = std::array<uint64_t, 5>;

void expect_all(const char* who, const Counts& counts) {
    const auto [posts, polls, requests, bytes, completions] = counts;
    constexpr uint64_t kLoop = kFastBatch * kBatches;
    expect(who, "posts", posts, kLoop);
    expect(who, "polls", polls, 2 * kLoop);
    expect(who, "requests", requests, kLoop);
    expect(who, "bytes", bytes, kLoop * kMessageBytes);
    expect(who, "completions", completions, kLoop);
}

uint64_t total(const nlohmann::json& report, const char* name, const char* label, const char* value) {
    uint64_t sum = 0;
    for (const auto& series : report.at("series")) {
        if (series.at("name") == name && series.at("labels").value(label, "") == value) {
            sum += series.at("value").get<uint64_t>();
        }
    }
    return sum;
}

Link attach(const bpf_program* program, pid_t pid, const char* function, bool on_return) {
    bpf_uprobe_opts options{};
    options.sz = sizeof options;
    options.retprobe = on_return;
    options.func_name = function;
    Link link(bpf_program__attach_uprobe_opts(program, pid, BENCH_NULL_VERBS, 0, &options),
              bpf_link__destroy);
    if (!link) throw std::system_error(errno, std::generic_category(), "cannot attach a uprobe");
    return link;
}

Skeleton load() {
    Skeleton skeleton(uprobe_pair_bpf__open_and_load(), uprobe_pair_bpf__destroy);
    if (!skeleton) throw std::system_error(errno, std::generic_category(), "cannot load BPF");
    return skeleton;
}

}  // namespace

Times run_bare() { return tagged_line<Times>(capture({BENCH_CHILD, std::to_string(kFastBatch)}), kTimesTag); }

Times run_wrapper() {
    const std::string output =
        capture({"env", "LD_PRELOAD=" BENCH_WRAPPER, BENCH_CHILD, std::to_string(kFastBatch)});
    expect_all("the wrapper", tagged_line<Counts>(output, kCountsTag));
    return tagged_line<Times>(output, kTimesTag);
}

Times run_verbstat() {
    // A file without a name leaves nothing to clean up.
    const std::unique_ptr<FILE, int (*)(FILE*)> file(std::tmpfile(), std::fclose);
    if (!file) throw std::system_error(errno, std::generic_category(), "cannot make a temporary file");
    const std::string path = fmt::format("/proc/{}/fd/{}", getpid(), fileno(file.get()));
    const std::string output =
        capture({BENCH_VERBSTAT, "stat", "-j", "-o", path, "--", BENCH_CHILD, std::to_string(kFastBatch)});

    const auto report = nlohmann::json::parse(file.get());
    expect_all("verbstat",
               {total(report, "calls", "verb", "post_send"), total(report, "calls", "verb", "poll_cq"),
                total(report, "send_wrs", "opcode", "rdma_write"),
                total(report, "send_bytes", "opcode", "rdma_write"),
                total(report, "completions", "status", "success")});
    return tagged_line<Times>(output, kTimesTag);
}

Times run_uprobe_pair() {
    const Skeleton skeleton = load();
    std::vector<Link> links;
    const std::string output = capture({BENCH_CHILD, std::to_string(kProbedBatch)}, [&](pid_t child) {
        for (const char* function : {"null_post_send", "null_poll_cq"}) {
            links.push_back(attach(skeleton->progs.on_entry, child, function, false));
            links.push_back(attach(skeleton->progs.on_return, child, function, true));
        }
    });
    constexpr uint64_t kAll = kProbedBatch * kBatches * kCalls.size();
    expect("the uprobe pair", "entries", skeleton->bss->entries, kAll);
    expect("the uprobe pair", "returns", skeleton->bss->returns, kAll);
    return tagged_line<Times>(output, kTimesTag);
}

std::optional<std::string> uprobe_obstacle() {
    if (!std::filesystem::exists("/sys/bus/event_source/devices/uprobe")) return "this kernel has no uprobes";
    // libbpf would blame RLIMIT_MEMLOCK at length for what is only a missing privilege.
    const libbpf_print_fn_t printer = libbpf_set_print(nullptr);
    std::optional<std::string> obstacle;
    try {
        run_uprobe_pair();
    } catch (const std::system_error& error) {
        const int code = error.code().value();
        if (code != EPERM && code != EACCES) throw;
        obstacle = fmt::format("{}; run as root to measure it", error.what());
    }
    libbpf_set_print(printer);
    return obstacle;
}

}  // namespace bench
