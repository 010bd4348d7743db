// A seeded random mix of verbs on every device, which keeps its own books (see common/books.h).
//
//   random_verbs [--seed N] [--steps N] [--threads N] [--children N] [--end close|leak|kill]
//                [--gate] [--hold] [--no-lengths]
//
// --steps      how much each thread and process does
// --threads    threads in each of three waves, so that threads come and go
// --children   forked while threads run; in turn they close, leak, are killed, and exec
// --end        what the first process does with its objects
// --gate       make objects, print "ready" and wait for a line; the books' phase is "before" until then
// --hold       print "done" and wait for a line before the end
// --no-lengths use only extended CQs that lack IBV_WC_EX_WITH_BYTE_LEN

#include <sys/wait.h>

#include <array>
#include <csignal>
#include <optional>
#include <string>
#include <thread>

#include "common/booked.h"
#include "common/require.h"
#include "random/worker.h"

namespace {

struct Options {
    uint32_t seed = 1;
    uint32_t steps = 200;
    uint32_t threads = 0;
    uint32_t children = 0;
    std::string end = "close";
    bool gate = false;
    bool hold = false;
    bool lengths = true;
};

using Contexts = std::vector<ibv_context*>;

Options parse(char** words) {
    Options options;
    const auto value = [&] { return required(*++words, "reading an option's value"); };
    while (*++words) {
        const std::string word = *words;
        if (word == "--seed") {
            options.seed = std::stoul(value());
        } else if (word == "--steps") {
            options.steps = std::stoul(value());
        } else if (word == "--threads") {
            options.threads = std::stoul(value());
        } else if (word == "--children") {
            options.children = std::stoul(value());
        } else if (word == "--end") {
            options.end = value();
        } else if (word == "--gate") {
            options.gate = true;
        } else if (word == "--hold") {
            options.hold = true;
        } else {
            require(word == "--no-lengths", "reading the options");
            options.lengths = false;
        }
    }
    require(options.end == "close" || options.end == "leak" || options.end == "kill", "reading --end");
    return options;
}

void wait_for_line(const char* announcement) {
    books::flush();
    std::puts(announcement);
    std::fflush(stdout);
    for (int c = 0; c != '\n' && c != EOF;) c = std::getchar();
}

[[noreturn]] void finish(const std::string& end, Worker& worker, const Contexts& contexts,
                         const Options& options) {
    if (end == "close") {
        worker.close();
        for (ibv_context* context : contexts) close_device(context);
    }
    books::flush();
    if (end == "kill") raise(SIGKILL);
    if (end == "exec") {
        const std::string seed = std::to_string(options.seed + 1), steps = std::to_string(options.steps);
        // By its own path, which keeps the process's name.
        execl(program_invocation_name, program_invocation_name, "--seed", seed.c_str(), "--steps",
              steps.c_str(), "--end", "leak", nullptr);
        give_up("exec");
    }
    // Not exit(): in a child, that would run destructors for threads that it does not have.
    _exit(0);
}

void run_child(uint32_t number, Worker& inherited, Options options, uint32_t seed) {
    static constexpr std::array ends{"close", "leak", "kill", "exec"};
    const std::string end = ends[number % ends.size()];
    if (const pid_t child = booked::fork()) {
        int status = 0;
        require(waitpid(child, &status, 0) == child, "waitpid");
        require(status == (end == "kill" ? SIGKILL : 0), "a child's work");
        return;
    }
    inherited.look_around();
    options.seed = seed;
    const Contexts contexts = open_devices();
    Worker worker(contexts, seed, options.lengths);
    worker.run(options.steps);
    finish(end, worker, contexts, options);
}

void run_wave(uint32_t wave, Worker& first, const Contexts& contexts, const Options& options, Dice& dice) {
    std::vector<std::optional<Worker>> workers(options.threads);
    std::vector<std::jthread> threads;
    threads.reserve(workers.size());
    for (std::optional<Worker>& slot : workers) {
        threads.emplace_back([&, seed = dice.seed(), tidy = dice.one_in(2)] {
            Worker& worker = slot.emplace(contexts, seed, options.lengths);
            worker.run(options.steps);
            if (tidy) worker.close();
        });
    }
    for (uint32_t child = wave; child < options.children; child += 3) {
        run_child(child, first, options, dice.seed());
    }
    first.run(options.steps / 3);
    threads.clear();
    // What a thread left behind is destroyed after it has gone, and is still its own.
    for (std::optional<Worker>& slot : workers) {
        if (slot) slot->close();
    }
}

}  // namespace

int main(int /*argc*/, char** argv) {
    const Options options = parse(argv);
    Dice dice(options.seed);
    if (options.gate) books::enter_phase("before");
    const Contexts contexts = open_devices();
    Worker worker(contexts, dice.seed(), options.lengths);
    worker.stock_up();
    if (options.gate) {
        wait_for_line("ready");
        books::enter_phase("after");
    }
    for (uint32_t wave = 0; wave < 3; ++wave) run_wave(wave, worker, contexts, options, dice);
    if (options.hold) wait_for_line("done");
    finish(options.end, worker, contexts, options);
}
