#include "loader/sources/kernel/code.h"

#include <algorithm>
#include <charconv>
#include <cstring>
#include <initializer_list>

namespace verbstat {

std::optional<KernelSymbol> parse_kernel_symbol(const std::string& text) {
    const size_t plus = text.find("+0x");
    if (plus == 0 || plus == std::string::npos) return std::nullopt;
    KernelSymbol symbol{text.substr(0, plus)};
    if (std::from_chars(text.data() + plus + 3, text.data() + text.size(), symbol.offset, 16).ec !=
        std::errc())
        return std::nullopt;
    const size_t open = text.find('[');
    if (open != std::string::npos)
        symbol.module = text.substr(open + 1, text.find_first_of(" ]", open) - open - 1);
    return symbol;
}

std::optional<uint64_t> thunk_target(uint64_t address, std::span<const uint8_t> code) {
    size_t at = 0;
    const auto skip = [&](std::initializer_list<uint8_t> start, size_t operand_bytes = 0) {
        if (code.size() - at < start.size() + operand_bytes ||
            !std::equal(start.begin(), start.end(), &code[at]))
            return false;
        at += start.size() + operand_bytes;
        return true;
    };
    // endbr64, or the nop that the kernel seals it with.
    if (!skip({0xf3, 0x0f, 0x1e, 0xfa})) skip({0x66, 0x0f, 0x1f, 0x00});
    // Zero or a constant into the fourth or fifth argument.
    while (skip({0x31, 0xc9}) || skip({0xb9}, 4) || skip({0x45, 0x31, 0xc0}) || skip({0x41, 0xb8}, 4)) {
    }
    if (skip({0xeb}, 1)) return address + at + static_cast<int8_t>(code[at - 1]);
    if (!skip({0xe9}, 4)) return std::nullopt;
    int32_t distance = 0;
    std::memcpy(&distance, &code[at - sizeof distance], sizeof distance);
    return address + at + distance;
}

}  // namespace verbstat
