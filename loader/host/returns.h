// Finding every instruction at which a function returns.
//
// A probe there leaves the stack alone. A uretprobe swaps the return address, which breaks exceptions,
// thread cancellation and stack switching across the call.
#pragma once

#include <functional>
#include <set>

#include "loader/host/elf_file.h"

namespace verbstat {

// Given the address of a pointer in the file, the function of the same file that it holds in the process.
using SlotReader = std::function<std::optional<uint64_t>(uint64_t)>;

// Tail calls within the file are followed. Nothing if the function can leave in some other way, or if its
// code cannot be decoded beyond doubt: a probe inside an instruction would corrupt it.
std::optional<std::set<uint64_t>> find_returns(ElfFile& file, uint64_t function, const SlotReader& read_slot);

}  // namespace verbstat
