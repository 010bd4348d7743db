// The functions of libibverbs that this library stands in front of.
#pragma once

namespace verbstat::preload {

struct Export {
    const char* name;
    void* wrapper;
    void* cached_original;

    // Null while no loaded library has it.
    void* original();
};

// Calls nothing in libc. Null for any other name.
Export* find_export(const char* name);

}  // namespace verbstat::preload
