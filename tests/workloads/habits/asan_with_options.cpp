// A sanitizer build that sets its own default options. It makes a PD, and then a fault that the sanitizer
// must find.

#include <infiniband/verbs.h>

#include <cstdlib>

extern "C" const char* __asan_default_options() { return "exitcode=23:symbolize=0"; }

int main(int argc, char** /*argv*/) {
    ibv_alloc_pd(ibv_open_device(ibv_get_device_list(nullptr)[0]));
    return static_cast<volatile char*>(std::malloc(1))[argc];
}
