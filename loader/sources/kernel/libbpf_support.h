// libbpf, with its failures turned into one sentence.
#pragma once

#include <bpf/libbpf.h>

#include <string>

#include "loader/model/error.h"

namespace verbstat {

// Keeps libbpf quiet unless VERBSTAT_DEBUG is set.
void configure_libbpf();

// Throws the likeliest reason why BPF cannot be used here at all, if there is one.
void require_bpf();

Error bpf_error(const std::string& operation, int error);

// Runs a program that is attached to nothing, in this thread, and returns its result.
uint32_t run_once(const bpf_program* program, uint64_t first = 0, uint64_t second = 0);

// How often the kernel skipped the program because it was already running on that CPU.
uint64_t recursion_misses(const bpf_program* program);

}  // namespace verbstat
