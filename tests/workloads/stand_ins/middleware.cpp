// Stands in for a library of UCX or libfabric, of which only the name in the process's maps matters.

extern "C" int middleware_stand_in() { return 0; }
