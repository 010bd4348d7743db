// Cells as a source read them, before they are given names.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "bpf/cells.h"

namespace verbstat {

struct Owner {
    std::string device;
    bool kernel = false;  // the origin
    uint32_t pid = 0;     // 0 where the source does not tell processes apart
    uint32_t tid = 0;
    std::string comm;
    std::optional<uint32_t> cpu;
    bool followed = true;  // a target by name or descent, not just one of the machine's processes

    auto operator<=>(const Owner&) const = default;
};

struct Amount {
    uint64_t count = 0;
    uint64_t sum = 0;

    Amount& operator+=(const Amount& other) {
        count += other.count;
        sum += other.sum;
        return *this;
    }
    bool operator==(const Amount&) const = default;
};

// One owner's cells, by key without the row.
using Sheet = std::map<uint64_t, Amount>;
using Sheets = std::map<Owner, Sheet>;

using Losses = std::array<uint64_t, vs_loss_count>;

struct Reading {
    Sheets sheets;
    Losses lost{};

    Reading& operator+=(const Reading& other) {
        for (const auto& [owner, sheet] : other.sheets) {
            Sheet& mine = sheets[owner];
            for (const auto& [key, amount] : sheet) mine[key] += amount;
        }
        for (size_t cause = 0; cause < lost.size(); ++cause) lost[cause] += other.lost[cause];
        return *this;
    }
};

inline uint64_t without_row(uint64_t key) { return key - vs_key_row(key); }

// For memory that its writer is still changing.
template <class T>
T load(const T& field) {
    return __atomic_load_n(&field, __ATOMIC_ACQUIRE);
}

// Text from a fixed-size field that may lack its terminator.
template <size_t size>
std::string bounded_text(const char (&field)[size]) {
    std::string text(field, size);
    return text.substr(0, text.find('\0'));
}

}  // namespace verbstat
