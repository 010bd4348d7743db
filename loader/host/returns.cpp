#include "loader/host/returns.h"

#include <capstone/capstone.h>

#include <algorithm>
#include <span>

namespace verbstat {
namespace {

constexpr size_t kMostFunctions = 16;
constexpr size_t kMostFunctionBytes = 1 << 20;

struct Step {
    enum Kind { other, returns, jumps, jumps_through_slot, leaves } kind = other;
    uint64_t target = 0;
};

bool in_group(const cs_insn& instruction, uint8_t group) {
    const cs_detail& detail = *instruction.detail;
    return std::find(detail.groups, detail.groups + detail.groups_count, group) !=
           detail.groups + detail.groups_count;
}

#if defined(__x86_64__)
constexpr cs_arch kArchitecture = CS_ARCH_X86;
constexpr cs_mode kMode = CS_MODE_64;

// A switch adds a table's address to an entry and jumps to the sum. Nothing computes a callee that way.
bool is_switch(std::span<const cs_insn> before, x86_reg target) {
    for (size_t back = 1; back <= std::min<size_t>(before.size(), 8); ++back) {
        const cs_insn& earlier = before[before.size() - back];
        const cs_x86& x86 = earlier.detail->x86;
        if (x86.op_count == 2 && x86.operands[0].type == X86_OP_REG && x86.operands[0].reg == target)
            return earlier.id == X86_INS_ADD && x86.operands[1].type == X86_OP_REG;
    }
    return false;
}

Step classify(const cs_insn& instruction, std::span<const cs_insn> before) {
    if (instruction.id == X86_INS_RET) return {Step::returns};
    if (!in_group(instruction, CS_GRP_JUMP)) return {};
    const cs_x86_op& operand = instruction.detail->x86.operands[0];
    if (operand.type == X86_OP_IMM) return {Step::jumps, static_cast<uint64_t>(operand.imm)};
    if (operand.type == X86_OP_MEM && operand.mem.base == X86_REG_RIP)
        return {Step::jumps_through_slot, instruction.address + instruction.size + operand.mem.disp};
    return {operand.type == X86_OP_REG && is_switch(before, operand.reg) ? Step::other : Step::leaves};
}
#else
constexpr cs_arch kArchitecture = CS_ARCH_ARM64;
constexpr cs_mode kMode = CS_MODE_ARM;

Step classify(const cs_insn& instruction, std::span<const cs_insn> before) {
    if (instruction.id == ARM64_INS_RET) return {Step::returns};
    if (instruction.id == ARM64_INS_BR)
        return {!before.empty() && before.back().id == ARM64_INS_ADD &&
                        before.back().detail->arm64.operands[2].type == ARM64_OP_REG
                    ? Step::other
                    : Step::leaves};
    if (!in_group(instruction, CS_GRP_JUMP) || instruction.id == ARM64_INS_BL ||
        instruction.id == ARM64_INS_BLR)
        return {};
    const cs_arm64& arm = instruction.detail->arm64;
    return {Step::jumps, static_cast<uint64_t>(arm.operands[arm.op_count - 1].imm)};
}
#endif

class Listing {
public:
    Listing(const std::vector<uint8_t>& code, uint64_t address) {
        if (cs_open(kArchitecture, kMode, &handle_) != CS_ERR_OK) return;
        cs_option(handle_, CS_OPT_DETAIL, CS_OPT_ON);
        count_ = cs_disasm(handle_, code.data(), code.size(), address, 0, &instructions_);
    }
    Listing(const Listing&) = delete;
    Listing& operator=(const Listing&) = delete;
    ~Listing() {
        if (count_ != 0) cs_free(instructions_, count_);
        cs_close(&handle_);
    }

    [[nodiscard]] std::span<const cs_insn> all() const { return {instructions_, count_}; }

private:
    csh handle_ = 0;
    cs_insn* instructions_ = nullptr;
    size_t count_ = 0;
};

class Search {
public:
    Search(ElfFile& file, const SlotReader& read_slot) : file_(file), read_slot_(read_slot) {}

    std::optional<std::set<uint64_t>> from(uint64_t function) {
        for (pending_ = {function}; !pending_.empty();) {
            const uint64_t target = pending_.back();
            pending_.pop_back();
            if (!starts_.contains(target) && !enter(target)) return std::nullopt;
        }
        return returns_;
    }

private:
    bool enter(uint64_t target) {
        if (const auto slot = stub_slot(target))
            return starts_.insert(target).second && follow({Step::jumps_through_slot, *slot});
        const auto function = file_.function_around(target);
        // Coming here twice means a jump into the middle of what was decoded as one instruction.
        if (!function || function->size > kMostFunctionBytes || !functions_.insert(function->start).second ||
            functions_.size() > kMostFunctions)
            return false;
        const Listing listing(file_.bytes(function->start, function->size), function->start);
        const auto all = listing.all();
        if (all.empty() || all.back().address + all.back().size != function->start + function->size)
            return false;
        for (size_t i = 0; i < all.size(); ++i) {
            starts_.insert(all[i].address);
            const Step step = classify(all[i], all.first(i));
            if (step.kind == Step::returns) returns_.insert(all[i].address);
            if (!follow(step)) return false;
        }
        return starts_.contains(target);
    }

    // The stubs of the procedure linkage table share one unwind entry, so they are taken one at a time.
    std::optional<uint64_t> stub_slot(uint64_t address) {
        const Listing listing(file_.bytes(address, 12), address);
        for (const cs_insn& instruction : listing.all()) {
            const Step step = classify(instruction, {});
            if (step.kind == Step::jumps_through_slot) return step.target;
            if (std::string_view(instruction.mnemonic) != "endbr64") break;
        }
        return std::nullopt;
    }

    bool follow(const Step& step) {
        if (step.kind == Step::jumps) pending_.push_back(step.target);
        if (step.kind != Step::jumps_through_slot) return step.kind != Step::leaves;
        // A slot that is not bound yet points back into its stub, which is no function's start.
        const auto callee = read_slot_(step.target);
        if (callee) pending_.push_back(*callee);
        return callee.has_value();
    }

    ElfFile& file_;
    const SlotReader& read_slot_;
    std::vector<uint64_t> pending_;
    std::set<uint64_t> functions_, starts_, returns_;
};

}  // namespace

std::optional<std::set<uint64_t>> find_returns(ElfFile& file, uint64_t function,
                                               const SlotReader& read_slot) {
    return Search(file, read_slot).from(function);
}

}  // namespace verbstat
