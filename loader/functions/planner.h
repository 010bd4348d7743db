// Where the probes of a file's functions go.
#pragma once

#include "loader/functions/function.h"
#include "loader/host/returns.h"

namespace verbstat {

class Planner {
public:
    // `sizes` is by address, from the symbols. The unwind tables fill its gaps.
    Planner(ElfFile& file, std::map<uint64_t, uint64_t> sizes) : file_(file), sizes_(std::move(sizes)) {}

    // Nothing if no instruction can serve as the entry. A switch may be the only way into the `cold_parts`.
    std::optional<ProbePlan> plan(uint64_t address, const std::vector<uint64_t>& cold_parts = {});
    std::optional<ProbePlan> plan_go(uint64_t address);

private:
    struct Body {
        ElfFile::Function bounds;
        std::vector<Step> steps;
        bool sound = false;  // decoded to its end, and its own jumps agree
        bool open = false;   // a switch or an exception may lead to any of its steps

        [[nodiscard]] bool holds(uint64_t address) const { return address - bounds.start < bounds.size; }
    };
    struct Walk;

    const Body* body_around(uint64_t address);
    [[nodiscard]] std::optional<size_t> index_in(const Body& body, uint64_t address) const;
    [[nodiscard]] bool is_switch(const Body& body, const Step& step) const;
    [[nodiscard]] std::optional<Instruction> probe_at(const Step& step) const;
    [[nodiscard]] std::optional<Instruction> entry_among(std::span<const Step> steps,
                                                         const std::set<uint64_t>& targets) const;
    std::vector<Step> opening(uint64_t address);
    bool reach(Walk& walk, uint64_t address);
    void visit(Walk& walk, const Body& body, size_t index);
    void leave_at(Walk& walk, const Step& step) const;

    ElfFile& file_;
    std::map<uint64_t, uint64_t> sizes_;
    std::map<uint64_t, Body> bodies_;
    size_t kept_steps_ = 0;
};

}  // namespace verbstat
