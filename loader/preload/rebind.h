// Points at the wrappers those references to verbs that the loader binds past this library: any in an object
// that was opened with RTLD_DEEPBIND, and those that name no version.
#pragma once

namespace verbstat::preload {

// Just before a dlopen.
void expect_new_objects(bool binds_deeply);

// At the first chance after one. Unless there is work, it calls nothing.
void rebind_new_objects();

// When a device is opened. Until then, a process pays nothing for the search.
void rebind_unversioned_references();

// Whether more than one library had the verbs when a device was last opened, as when a Python wheel brings
// its own.
bool has_second_copy();

// The function that a reference from this code would be bound to, without this library. Null if there is
// none.
void* bound_for(const void* caller, const char* name);
// For a call whose return address is this library's: whose it really is.
void set_asker(const void* caller);

// What this library has in place of dlopen, dlsym or dlvsym. Null for any other name.
void* loader_wrapper(const char* name);

}  // namespace verbstat::preload
