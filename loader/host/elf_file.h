// A program or library on disk. It may belong to an untrusted process, so it is read and never mapped.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "loader/host/fd.h"

struct Elf;

namespace verbstat {

// Addresses are as the file numbers them. A file that is not ELF has nothing in it.
class ElfFile {
public:
    struct Function {
        uint64_t start = 0;
        uint64_t size = 0;
    };
    struct FunctionSymbol {
        std::string name;
        std::string version;  // an export's, if it has one
        uint64_t address = 0;
        uint64_t size = 0;
        bool exported = false;
        bool old_version = false;
        bool indirect = false;  // the address is that of a resolver
    };

    explicit ElfFile(Fd file);

    [[nodiscard]] int fd() const { return file_.get(); }
    [[nodiscard]] std::optional<uint64_t> address_at(uint64_t offset) const;
    [[nodiscard]] std::optional<uint64_t> offset_of(uint64_t address) const;
    // Empty unless all of them are there.
    [[nodiscard]] std::vector<uint8_t> bytes(uint64_t address, size_t count) const;

    [[nodiscard]] bool is_elf() const;
    // For this machine's architecture.
    [[nodiscard]] bool is_native() const;
    [[nodiscard]] bool is_code(uint64_t address) const;
    [[nodiscard]] Elf* elf() const { return elf_.get(); }
    // As stored. Empty if there is none.
    [[nodiscard]] std::string section(std::string_view name) const;
    [[nodiscard]] std::string soname() const;
    // The exports, and then the full table, which repeats them.
    [[nodiscard]] std::vector<FunctionSymbol> function_symbols() const;

    // From the unwind tables, which stripping leaves in place.
    std::optional<Function> function_around(uint64_t address);
    // The default version of an exported function.
    std::optional<uint64_t> exported(const std::string& name);
    // Demangled; empty if no symbol covers the address.
    std::string function_name(uint64_t address);

private:
    struct Part {
        uint64_t address, offset, size;
        bool executable;
    };
    struct Symbol {
        uint64_t size;
        std::string name;
    };
    void read_symbols();
    void read_unwind_index();

    Fd file_;
    std::unique_ptr<Elf, int (*)(Elf*)> elf_;
    std::vector<Part> parts_;
    std::optional<Part> unwind_header_;
    std::map<uint64_t, uint64_t> unwind_entries_;  // by the start of their function
    bool symbols_read_ = false;
    std::map<std::string, uint64_t> exports_;
    std::map<uint64_t, Symbol> symbols_;
};

// The name itself, unless it is a mangled one of reasonable length.
std::string demangled(const std::string& name);

}  // namespace verbstat
