// Lets a program that was built with AddressSanitizer start.
//
// The sanitizer refuses to run unless it is the first library in the loader's list, and passes over those
// with no name. So this library, which passes every call on to the sanitizer, has no name until the
// sanitizer has started. Setting the sanitizer's options would not do: they are read from the environment
// that the process began with, or from a function that the program may define itself.
#include "loader/preload/symbols.h"

namespace verbstat::preload {
namespace {

using Start = void (*)();

char* own_name;
char no_name;
Start start_sanitizer;

void do_nothing() {}

}  // namespace

// A resolver runs as the library is relocated, which is before any initialiser, whatever the C library.
extern "C" [[gnu::used]] Start hide_from_sanitizer() {
    link_map* own = own_object();
    if (own == nullptr || own->l_next == nullptr || own_name != nullptr) return do_nothing;
    start_sanitizer = reinterpret_cast<Start>(SymbolTable(*own->l_next).find("__asan_init"));
    if (start_sanitizer == nullptr) return do_nothing;
    own_name = own->l_name;
    own->l_name = &no_name;
    return [] {
        start_sanitizer();
        own_object()->l_name = own_name;
    };
}

[[gnu::ifunc("hide_from_sanitizer")]] void let_sanitizer_start();

namespace {

[[gnu::constructor]] void on_load() { let_sanitizer_start(); }

}  // namespace
}  // namespace verbstat::preload
