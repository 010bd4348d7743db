// Finding the function to probe behind a driver's op.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

namespace verbstat {

struct KernelSymbol {
    std::string name;
    uint64_t offset = 0;
    std::string module;
};

// Parses what the kernel prints for %pS, such as "rxe_post_send+0x0/0x90 [rdma_rxe]".
std::optional<KernelSymbol> parse_kernel_symbol(const std::string& text);

// Where x86-64 code jumps to, if all that it does first is set later arguments to constants. mlx5's posts
// are such thunks, and have no site for a probe.
std::optional<uint64_t> thunk_target(uint64_t address, std::span<const uint8_t> code);

}  // namespace verbstat
