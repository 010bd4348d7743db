#include "loader/host/elf_file.h"

#include <cxxabi.h>
#include <gelf.h>

#include <cstdlib>
#include <cstring>

namespace verbstat {
namespace {

// Far above any real table or function, and small enough that a forged size cannot exhaust memory.
constexpr size_t kMostBytes = 256 << 20;

template <class T>
T word_at(const std::vector<uint8_t>& bytes, size_t offset) {
    T value{};
    if (offset + sizeof value <= bytes.size()) std::memcpy(&value, &bytes[offset], sizeof value);
    return value;
}

Elf_Data* section_data(Elf* elf, uint32_t type, GElf_Shdr& header) {
    for (Elf_Scn* section = nullptr; (section = elf_nextscn(elf, section)) != nullptr;) {
        if (gelf_getshdr(section, &header) != nullptr && header.sh_type == type &&
            header.sh_size <= kMostBytes)
            return elf_getdata(section, nullptr);
    }
    return nullptr;
}

}  // namespace

ElfFile::ElfFile(Fd file) : file_(std::move(file)), elf_(nullptr, elf_end) {
    elf_version(EV_CURRENT);
    elf_.reset(elf_begin(file_.get(), ELF_C_READ, nullptr));
    GElf_Phdr header{};
    for (int i = 0;
         gelf_getclass(elf_.get()) == ELFCLASS64 && gelf_getphdr(elf_.get(), i, &header) != nullptr; ++i) {
        const Part part{header.p_vaddr, header.p_offset, header.p_filesz};
        if (header.p_type == PT_LOAD) parts_.push_back(part);
        if (header.p_type == PT_GNU_EH_FRAME) unwind_header_ = part;
    }
}

std::optional<uint64_t> ElfFile::address_at(uint64_t offset) const {
    for (const Part& part : parts_) {
        if (offset - part.offset < part.size) return offset - part.offset + part.address;
    }
    return std::nullopt;
}

std::optional<uint64_t> ElfFile::offset_of(uint64_t address) const {
    for (const Part& part : parts_) {
        if (address - part.address < part.size) return address - part.address + part.offset;
    }
    return std::nullopt;
}

std::vector<uint8_t> ElfFile::bytes(uint64_t address, size_t count) const {
    const auto offset = offset_of(address);
    if (!offset || count > kMostBytes) return {};
    std::vector<uint8_t> result(count);
    if (pread(file_.get(), result.data(), count, static_cast<off_t>(*offset)) != static_cast<ssize_t>(count))
        return {};
    return result;
}

// Only the encodings that linkers use on 64-bit machines: a header of twelve bytes, and then pairs of
// 32-bit distances from it, to a function and to its entry.
void ElfFile::read_unwind_index() {
    constexpr uint32_t kUsualHeader = 0x3b031b01;
    const Part header = *std::exchange(unwind_header_, std::nullopt);
    const std::vector<uint8_t> table = bytes(header.address, header.size);
    if (word_at<uint32_t>(table, 0) != kUsualHeader) return;
    const size_t end = std::min(table.size(), 12 + size_t{8} * word_at<uint32_t>(table, 8));
    for (size_t at = 12; at + 8 <= end; at += 8)
        unwind_entries_[header.address + word_at<int32_t>(table, at)] =
            header.address + word_at<int32_t>(table, at + 4);
}

std::optional<ElfFile::Function> ElfFile::function_around(uint64_t address) {
    if (unwind_header_) read_unwind_index();
    auto found = unwind_entries_.upper_bound(address);
    if (found == unwind_entries_.begin()) return std::nullopt;
    const auto [start, entry] = *--found;
    // After its length and its parent, an entry has the distance to its function, and that one's size.
    const std::vector<uint8_t> fields = bytes(entry, 16);
    const uint64_t size = word_at<uint32_t>(fields, 12);
    if (entry + 8 + word_at<int32_t>(fields, 8) != start || address - start >= size) return std::nullopt;
    return Function{start, size};
}

void ElfFile::read_symbols() {
    constexpr GElf_Versym kNotDefault = 0x8000;
    if (std::exchange(symbols_read_, true) || parts_.empty()) return;
    GElf_Shdr header{};
    Elf_Data* versions = section_data(elf_.get(), SHT_GNU_versym, header);
    for (const uint32_t type : {SHT_DYNSYM, SHT_SYMTAB}) {
        Elf_Data* table = section_data(elf_.get(), type, header);
        GElf_Sym symbol{};
        for (int i = 0; table != nullptr && gelf_getsym(table, i, &symbol) != nullptr; ++i) {
            if (GELF_ST_TYPE(symbol.st_info) != STT_FUNC || symbol.st_shndx == SHN_UNDEF) continue;
            const char* name = elf_strptr(elf_.get(), header.sh_link, symbol.st_name);
            if (name == nullptr) continue;
            symbols_.try_emplace(symbol.st_value, Symbol{symbol.st_size, name});
            GElf_Versym version = 0;
            gelf_getversym(versions, i, &version);
            if (type == SHT_DYNSYM && (version & kNotDefault) == 0) exports_[name] = symbol.st_value;
        }
    }
}

std::optional<uint64_t> ElfFile::exported(const std::string& name) {
    read_symbols();
    const auto found = exports_.find(name);
    return found != exports_.end() ? std::optional(found->second) : std::nullopt;
}

std::string ElfFile::function_name(uint64_t address) {
    constexpr size_t kLongestName = 1024;
    read_symbols();
    auto found = symbols_.upper_bound(address);
    if (found == symbols_.begin()) return "";
    --found;
    if (address - found->first >= found->second.size) return "";
    const std::string name = found->second.name.substr(0, kLongestName);
    const std::unique_ptr<char, decltype(&std::free)> plain(
        name.starts_with("_Z") ? abi::__cxa_demangle(name.c_str(), nullptr, nullptr, nullptr) : nullptr,
        std::free);
    return plain ? std::string(plain.get()).substr(0, kLongestName) : name;
}

}  // namespace verbstat
