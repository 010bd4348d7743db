// The functions of libibverbs and its providers that this library stands in front of.
#pragma once

namespace verbstat::preload {

struct Export {
    const char* name;
    const char* version;  // null for any
    void* wrapper;
    void* cached_original;

    // Null while no loaded library has it.
    void* original();
    // The same, but of the copy of the library that this code is linked to.
    void* original_for(const void* caller);
};

// Calls nothing in libc. Null for any other name.
Export* find_export(const char* name);

}  // namespace verbstat::preload
