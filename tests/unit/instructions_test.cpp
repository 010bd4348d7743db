#include "loader/sources/uprobe/instructions.h"

#include "tests/unit/support.h"

namespace verbstat {
namespace {

using CodeBytes = std::vector<uint8_t>;

CodeBytes little_endian(std::initializer_list<uint32_t> words) {
    CodeBytes bytes;
    for (const uint32_t word : words) {
        for (int shift = 0; shift < 32; shift += 8) bytes.push_back(word >> shift);
    }
    return bytes;
}

TEST(AddedConstant, IsReadFromAOneLineFunction) {
    EXPECT_EQ(x86_64::added_constant(CodeBytes{0x48, 0x8d, 0x87, 0x70, 0x01, 0, 0, 0xc3}), 0x170);
    EXPECT_EQ(
        x86_64::added_constant(CodeBytes{0xf3, 0x0f, 0x1e, 0xfa, 0x48, 0x8d, 0x87, 0x78, 0x01, 0, 0, 0xc3}),
        0x178);
    EXPECT_EQ(arm64::added_constant(little_endian({0x9105e000, 0xd65f03c0})), 0x178);
    EXPECT_EQ(arm64::added_constant(little_endian({0xd503245f, 0x9105e000, 0xd65f03c0})), 0x178);
}

TEST(AddedConstant, IsNotGuessedFromOtherCode) {
    EXPECT_EQ(x86_64::added_constant(CodeBytes{0x48, 0x8d, 0x87, 0x70, 0x01, 0, 0, 0x90}), std::nullopt);
    EXPECT_EQ(x86_64::added_constant(CodeBytes{0x55, 0x48, 0x89, 0xe5, 0, 0, 0, 0xc3}), std::nullopt);
    EXPECT_EQ(arm64::added_constant(little_endian({0x9105e020, 0xd65f03c0})), std::nullopt);
}

// glibc's __errno_location.
TEST(LoadedSlot, IsFoundOnEitherArchitecture) {
    EXPECT_EQ(
        x86_64::loaded_slot(CodeBytes{0x48, 0x8b, 0x05, 0x09, 0xb9, 0x1a, 0, 0x64, 0x48, 0x03}, 0x274d0),
        0x274d7 + 0x1ab909);
    // adrp x1, 0x19f000; ldr x1, [x1, #3496]; mrs x0, tpidr_el0; add x0, x0, x1; ret
    EXPECT_EQ(arm64::loaded_slot(little_endian({0x90000bc1, 0xf946d421, 0xd53bd040, 0x8b010000, 0xd65f03c0}),
                                 0x27a90),
              0x19f000 + 3496);
    // The load is through another register.
    EXPECT_EQ(arm64::loaded_slot(little_endian({0x90000bc1, 0xf946d441}), 0x27a90), std::nullopt);
}

PROPERTY(LoadedSlot, FollowsAnyPageDistance, (int16_t pages, uint8_t word)) {
    constexpr uint64_t kAddress = 0x4000'0ffc;
    const auto distance = static_cast<uint32_t>(pages);
    const uint32_t adrp = 0x90000000 | (distance & 3) << 29 | (distance >> 2 & 0x7ffff) << 5;
    const auto slot = arm64::loaded_slot(little_endian({adrp, 0xf9400000 | uint32_t{word} << 10}), kAddress);
    RC_ASSERT(slot.value_or(0) == 0x4000'0000U + int64_t{pages} * 4096 + word * 8U);
}

PROPERTY(LoadedSlot, NeedsAWholeInstruction, (const CodeBytes& code)) {
    const MachineCode cut = MachineCode(code).first(std::min<size_t>(code.size(), 6));
    RC_ASSERT(!x86_64::loaded_slot(cut, 0) && !arm64::loaded_slot(cut, 0));
    RC_ASSERT(!x86_64::added_constant(cut) && !arm64::added_constant(cut));
}

}  // namespace
}  // namespace verbstat
