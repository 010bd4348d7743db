// What the kernel's uprobes make of an instruction.
#pragma once

#include <cstdint>
#include <span>

namespace verbstat {

enum class Probing {
    emulated,  // by every supported kernel
    stepped,
    landing_pad,  // it can be stepped, but the next instruction is a better place
    refused,      // or mishandled by some kernel
    barrier,      // refused, and a probe after it is no substitute
};

// Each takes the bytes of one instruction.
Probing x86_probing(std::span<const uint8_t> code);
Probing arm64_probing(uint32_t word);
Probing native_probing(std::span<const uint8_t> code);

}  // namespace verbstat
