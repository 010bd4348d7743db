// Reads two facts from the code of one-line library functions. Each takes the code from the function's start.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

namespace verbstat {

using MachineCode = std::span<const uint8_t>;

constexpr size_t kShortFunctionBytes = 24;

// `added_constant` is what a function such as `return &outer->member` adds to its argument.
// `loaded_slot` is the address of the first slot that the function, at `address`, loads from its own file.
namespace x86_64 {
std::optional<uint64_t> added_constant(MachineCode code);
std::optional<uint64_t> loaded_slot(MachineCode code, uint64_t address);
}  // namespace x86_64

namespace arm64 {
std::optional<uint64_t> added_constant(MachineCode code);
std::optional<uint64_t> loaded_slot(MachineCode code, uint64_t address);
}  // namespace arm64

#ifdef __aarch64__
namespace this_machine = arm64;
#else
namespace this_machine = x86_64;
#endif

}  // namespace verbstat
