// Compares what each observer adds to a post and a poll, and fails if verbstat has lost its lead on uprobes.

#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdio>
#include <exception>
#include <limits>
#include <string>
#include <vector>

#include "variants.h"

namespace bench {
namespace {

constexpr double kRequiredLead = 100;

// One figure for each round.
using Samples = std::vector<double>;

struct Variant {
    const char* name;
    Times (*run)();
    std::vector<Times> rounds{};
};

double median(Samples samples) {
    std::sort(samples.begin(), samples.end());
    return (samples[samples.size() / 2] + samples[(samples.size() - 1) / 2]) / 2;
}

std::string with_spread(const Samples& samples) {
    const auto [low, high] = std::minmax_element(samples.begin(), samples.end());
    return fmt::format("{:9.1f}  ({:.1f} to {:.1f})", median(samples), *low, *high);
}

Samples times(const Variant& variant, size_t call) {
    Samples samples;
    for (const Times& round : variant.rounds) samples.push_back(round[call]);
    return samples;
}

// Figures are compared within a round, so that a machine that slows down slows both alike.
Samples added(const Variant& variant, const Variant& bare, size_t call) {
    Samples samples = times(variant, call);
    for (size_t round = 0; round < samples.size(); ++round) samples[round] -= bare.rounds[round][call];
    return samples;
}

Samples ratios(Samples costs, const Samples& bases) {
    for (size_t round = 0; round < costs.size(); ++round) {
        // A cost that is lost in the noise is not a negative one.
        costs[round] =
            bases[round] > 0 ? costs[round] / bases[round] : std::numeric_limits<double>::infinity();
    }
    return costs;
}

int compare(int rounds) {
    Variant bare{"bare call", run_bare};
    Variant wrapper{"minimal wrapper", run_wrapper};
    Variant verbstat{"verbstat", run_verbstat};
    Variant pair{"uprobe pair", run_uprobe_pair};
    std::vector<Variant*> variants{&bare, &wrapper, &verbstat};
    const auto obstacle = uprobe_obstacle();
    if (!obstacle) variants.push_back(&pair);

    for (int round = 0; round < rounds; ++round) {
        // Each round starts with another variant, so that none always follows the same one.
        for (size_t i = 0; i < variants.size(); ++i) {
            Variant& variant = *variants[(static_cast<size_t>(round) + i) % variants.size()];
            variant.rounds.push_back(variant.run());
        }
    }

    fmt::print("Medians of {} interleaved rounds on a null provider, with their ranges.\n", rounds);
    bool leads = true;
    for (size_t call = 0; call < kCalls.size(); ++call) {
        fmt::print("\n{:<30}{:>9}{:>11}\n", kCalls[call], "ns/call", "added ns");
        for (const Variant* variant : variants) {
            fmt::print("  {:<28}{:9.1f}{}\n", variant->name, median(times(*variant, call)),
                       variant == &bare ? "" : "  " + with_spread(added(*variant, bare, call)));
        }
        const Samples ours = added(verbstat, bare, call);
        fmt::print("  {:<39}{}\n", "ratio: verbstat / minimal wrapper",
                   with_spread(ratios(ours, added(wrapper, bare, call))));
        if (obstacle) continue;
        const Samples lead = ratios(added(pair, bare, call), ours);
        fmt::print("  {:<39}{}\n", "ratio: uprobe pair / verbstat", with_spread(lead));
        leads = leads && median(lead) >= kRequiredLead;
    }

    if (obstacle) {
        fmt::print("\nThe uprobe pair was skipped, so verbstat's lead is unchecked: {}.\n", *obstacle);
    } else {
        fmt::print("\nverbstat is {}at least {} times cheaper than the uprobe pair for every call.\n",
                   leads ? "" : "NOT ", kRequiredLead);
    }
    return leads ? 0 : 1;
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) try {
    CLI::App app("What counting a post and a poll costs, in verbstat and in the alternatives", "./dev bench");
    int rounds = 11;
    app.add_option("--rounds", rounds, "Runs of each variant")
        ->check(CLI::Range(1, 1000))
        ->capture_default_str();
    CLI11_PARSE(app, argc, argv);
    return bench::compare(rounds);
} catch (const std::exception& error) {
    std::fprintf(stderr, "bench: %s\n", error.what());
    return 1;
}
