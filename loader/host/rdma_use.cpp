#include "loader/host/rdma_use.h"

#include <gelf.h>

#include <algorithm>
#include <array>
#include <memory>
#include <string_view>
#include <vector>

namespace verbstat {
namespace {

// What the usual command-line tools link. Any other library may lead to libibverbs.
constexpr auto kPlainLibraries = std::to_array<std::string_view>(
    {"ld-linux", "libc.", "libm.", "libdl.", "librt.", "libpthread.", "libgcc_s.", "libstdc++.", "libacl.",
     "libattr.", "libcap.", "libgmp.", "libidn2.", "libpcre", "libselinux.", "libtinfo.", "libz."});

constexpr auto kWaysToOtherCode = std::to_array<std::string_view>(
    {"dlopen", "dlmopen", "exec", "fexecve", "posix_spawn", "system", "popen"});

// Whatever opens a device without libibverbs.so has the device's path in it.
bool names_devices(const Fd& program) {
    constexpr std::string_view kWord = "infiniband";
    constexpr off_t kMaxBytes = 256 << 20;
    std::vector<char> buffer(1 << 20);
    for (off_t offset = 0; offset < kMaxBytes; offset += static_cast<off_t>(buffer.size() - kWord.size())) {
        const ssize_t size = pread(program.get(), buffer.data(), buffer.size(), offset);
        if (size < 0 || std::string_view(buffer.data(), size).find(kWord) != std::string_view::npos)
            return true;
        if (static_cast<size_t>(size) < buffer.size()) return false;
    }
    return true;
}

bool starts_with_any(const char* name, const auto& prefixes) {
    return name != nullptr && std::ranges::any_of(prefixes, [&](std::string_view prefix) {
               return std::string_view(name).starts_with(prefix);
           });
}

bool leads_to_other_code(Elf* elf, Elf_Scn* section) {
    GElf_Shdr header{};
    if (gelf_getshdr(section, &header) == nullptr) return true;
    if (header.sh_type != SHT_DYNAMIC && header.sh_type != SHT_DYNSYM) return false;
    Elf_Data* data = elf_getdata(section, nullptr);
    const auto text = [&](size_t offset) { return elf_strptr(elf, header.sh_link, offset); };
    GElf_Dyn entry{};
    for (int i = 0; header.sh_type == SHT_DYNAMIC && gelf_getdyn(data, i, &entry) != nullptr; ++i) {
        if (entry.d_tag == DT_NEEDED && !starts_with_any(text(entry.d_un.d_val), kPlainLibraries))
            return true;
    }
    GElf_Sym symbol{};
    for (int i = 0; header.sh_type == SHT_DYNSYM && gelf_getsym(data, i, &symbol) != nullptr; ++i) {
        if (symbol.st_shndx == SHN_UNDEF && starts_with_any(text(symbol.st_name), kWaysToOtherCode))
            return true;
    }
    return false;
}

}  // namespace

bool may_use_rdma(const Fd& program) {
    elf_version(EV_CURRENT);
    const std::unique_ptr<Elf, decltype(&elf_end)> elf(elf_begin(program.get(), ELF_C_READ, nullptr),
                                                       elf_end);
    if (!elf || elf_kind(elf.get()) != ELF_K_ELF || elf_nextscn(elf.get(), nullptr) == nullptr) return true;
    for (Elf_Scn* section = nullptr; (section = elf_nextscn(elf.get(), section)) != nullptr;) {
        if (leads_to_other_code(elf.get(), section)) return true;
    }
    return names_devices(program);
}

}  // namespace verbstat
