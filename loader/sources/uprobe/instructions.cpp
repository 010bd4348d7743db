#include "loader/sources/uprobe/instructions.h"

#include <algorithm>
#include <array>
#include <cstring>

namespace verbstat {
namespace {

// 0 past the end.
uint32_t word_at(MachineCode code, size_t offset) {
    uint32_t word = 0;
    if (offset + sizeof word <= code.size()) std::memcpy(&word, &code[offset], sizeof word);
    return word;
}

}  // namespace

namespace x86_64 {

std::optional<uint64_t> added_constant(MachineCode code) {
    constexpr uint32_t kEndbr64 = 0xfa1e0ff3;
    constexpr std::array<uint8_t, 3> kLeaRdiToRax{0x48, 0x8d, 0x87};
    constexpr uint8_t kRet = 0xc3;
    constexpr size_t kLeaBytes = 7;
    if (word_at(code, 0) == kEndbr64) code = code.subspan(sizeof kEndbr64);
    if (code.size() <= kLeaBytes || !std::ranges::equal(code.first(kLeaRdiToRax.size()), kLeaRdiToRax) ||
        code[kLeaBytes] != kRet)
        return std::nullopt;
    return static_cast<int32_t>(word_at(code, kLeaRdiToRax.size()));
}

std::optional<uint64_t> loaded_slot(MachineCode code, uint64_t address) {
    constexpr std::array<uint8_t, 3> kLoadRelativeToRax{0x48, 0x8b, 0x05};
    const auto found =
        std::search(code.begin(), code.end(), kLoadRelativeToRax.begin(), kLoadRelativeToRax.end());
    const size_t operand = found - code.begin() + kLoadRelativeToRax.size();
    const size_t next = operand + sizeof(int32_t);
    if (next > code.size()) return std::nullopt;
    return address + next + static_cast<int32_t>(word_at(code, operand));
}

}  // namespace x86_64

namespace arm64 {
namespace {

constexpr size_t kInstructionBytes = 4;

uint32_t bits(uint32_t instruction, int lowest, int count) {
    return instruction >> lowest & ((1U << count) - 1);
}

}  // namespace

std::optional<uint64_t> added_constant(MachineCode code) {
    constexpr uint32_t kBtiC = 0xd503245f;
    constexpr uint32_t kAddToX0 = 0x91000000;
    constexpr uint32_t kAllButImmediate = 0xffc003ff;
    constexpr uint32_t kRet = 0xd65f03c0;
    if (word_at(code, 0) == kBtiC) code = code.subspan(kInstructionBytes);
    const uint32_t add = word_at(code, 0);
    if ((add & kAllButImmediate) != kAddToX0 || word_at(code, kInstructionBytes) != kRet) return std::nullopt;
    return bits(add, 10, 12);
}

// An adrp puts the slot's page in a register, and an ldr adds its place in the page.
std::optional<uint64_t> loaded_slot(MachineCode code, uint64_t address) {
    constexpr uint32_t kAdrp = 0x90000000, kAdrpMask = 0x9f000000;
    constexpr uint32_t kLdr = 0xf9400000, kLdrMask = 0xffc00000;
    constexpr int kPageBits = 12;
    std::optional<uint32_t> base;
    uint64_t page = 0;
    for (size_t at = 0; at < code.size(); at += kInstructionBytes) {
        const uint32_t instruction = word_at(code, at);
        if ((instruction & kAdrpMask) == kAdrp) {
            const uint32_t distance = bits(instruction, 5, 19) << 2 | bits(instruction, 29, 2);
            page = ((address + at) >> kPageBits) + (static_cast<int32_t>(distance << 11) >> 11);
            base = bits(instruction, 0, 5);
        } else if ((instruction & kLdrMask) == kLdr && base == bits(instruction, 5, 5)) {
            return (page << kPageBits) + bits(instruction, 10, 12) * sizeof(uint64_t);
        }
    }
    return std::nullopt;
}

}  // namespace arm64

}  // namespace verbstat
