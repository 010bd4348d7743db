// Finds the functions that this library stands in front of, by reading the loaded objects' symbol tables.
//
// dlsym cannot do it: this library interposes dlsym, RTLD_NEXT misses a libibverbs that came from dlopen,
// and linking to it would ask for glibc 2.34.
#pragma once

namespace verbstat::preload {

// For functions of the C library. It calls nothing, since a sanitizer asks for dlsym before its own
// interceptors work.
void* next_in_libc(const char* name);

// For functions of any library, which then stays loaded so that the address stays good. Null if none has it.
void* next_pinned(const char* name);

// As strcmp(a, b) == 0, which a sanitizer may intercept.
inline bool same_text(const char* a, const char* b) {
    for (; *a != '\0' && *a == *b; ++a) ++b;
    return *a == *b;
}

}  // namespace verbstat::preload
