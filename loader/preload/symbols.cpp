#include "loader/preload/symbols.h"

#include <dlfcn.h>
#include <link.h>

#include <cstdint>

#include "loader/preload/system.h"

namespace verbstat::preload {
namespace {

class SymbolTable {
public:
    explicit SymbolTable(const link_map& object) : object_(object) {}

    // The address of the name's default version, or null.
    [[nodiscard]] void* find(const char* name) const {
        if (symbols_ == nullptr || names_ == nullptr) return nullptr;
        if (const auto* hash = entry<uint32_t>(DT_GNU_HASH)) return find_by_hash(hash, name);
        const auto* old_hash = entry<uint32_t>(DT_HASH);
        for (uint32_t index = 0; old_hash != nullptr && index < old_hash[1]; ++index) {
            if (void* address = match(index, name)) return address;
        }
        return nullptr;
    }

private:
    template <class T>
    [[nodiscard]] const T* entry(ElfW(Sxword) tag) const {
        for (const ElfW(Dyn)* entry = object_.l_ld; entry != nullptr && entry->d_tag != DT_NULL; ++entry) {
            if (entry->d_tag != tag) continue;
            // The loader has added the base, unless the section is read-only.
            const ElfW(Addr) address = entry->d_un.d_ptr;
            return reinterpret_cast<const T*>(address < object_.l_addr ? address + object_.l_addr : address);
        }
        return nullptr;
    }

    [[nodiscard]] void* find_by_hash(const uint32_t* table, const char* name) const {
        uint32_t hash = 5381;
        for (const char* letter = name; *letter != '\0'; ++letter)
            hash = hash * 33 + static_cast<uint8_t>(*letter);
        const uint32_t bucket_count = table[0];
        const uint32_t first_symbol = table[1];
        const uint32_t* buckets = table + 4 + table[2] * (sizeof(ElfW(Addr)) / sizeof(uint32_t));
        const uint32_t* chains = buckets + bucket_count;
        if (bucket_count == 0) return nullptr;
        for (uint32_t index = buckets[hash % bucket_count]; index != 0 && index >= first_symbol; ++index) {
            if (void* address = match(index, name)) return address;
            if ((chains[index - first_symbol] & 1) != 0) break;
        }
        return nullptr;
    }

    [[nodiscard]] void* match(uint32_t index, const char* name) const {
        constexpr ElfW(Half) kNotDefault = 0x8000;
        const ElfW(Sym)& symbol = symbols_[index];
        if (symbol.st_shndx == SHN_UNDEF || ELF64_ST_TYPE(symbol.st_info) != STT_FUNC) return nullptr;
        if (versions_ != nullptr && (versions_[index] & kNotDefault) != 0) return nullptr;
        if (!same_text(names_ + symbol.st_name, name)) return nullptr;
        return reinterpret_cast<void*>(object_.l_addr + symbol.st_value);
    }

    const link_map& object_;
    const ElfW(Sym) * symbols_ = entry<ElfW(Sym)>(DT_SYMTAB);
    const char* names_ = entry<char>(DT_STRTAB);
    const ElfW(Half) * versions_ = entry<ElfW(Half)>(DT_VERSYM);
};

struct Search {
    const char* name;
    void* address = nullptr;
    const char* path = nullptr;

    void run() {
        const link_map* object = _r_debug.r_map;
        while (object != nullptr && object->l_ld != _DYNAMIC) object = object->l_next;
        while (object != nullptr && address == nullptr && (object = object->l_next) != nullptr) {
            address = SymbolTable(*object).find(name);
            path = object->l_name;
        }
    }
};

}  // namespace

void* next_in_libc(const char* name) {
    Search search{name};
    search.run();
    return search.address;
}

void* next_pinned(const char* name) {
    const KeepErrno keep;
    Search search{name};
    const auto run = [](dl_phdr_info* /*object*/, size_t /*size*/, void* data) {
        static_cast<Search*>(data)->run();
        return 1;
    };
    // The loader holds its lock around the callback, so no object leaves the list during the walk.
    if (is_forked_child) {
        search.run();
    } else {
        dl_iterate_phdr(run, &search);
    }
    // dlopen waits for any other thread's, so it is not repeated for each verb of one library.
    static const char* pinned;
    if (search.address != nullptr &&
        __atomic_exchange_n(&pinned, search.path, __ATOMIC_RELAXED) != search.path) {
        if (auto* open = reinterpret_cast<decltype(&dlopen)>(next_in_libc("dlopen")))
            open(search.path, RTLD_LAZY | RTLD_NOLOAD);
    }
    return search.address;
}

}  // namespace verbstat::preload
