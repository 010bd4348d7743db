// `optional_verbs STEP...`: a program that is not linked to libibverbs, and looks for verbs in each way there
// is.
//
// A step is `open FILE FLAGS`, which is a dlopen; `run`, which calls the plug-in that was opened last; or
// `find NAME VERSION`, which prints whether each kind of lookup finds that name.

#include <dlfcn.h>

#include <string>

#include "common/require.h"

extern "C" [[gnu::weak]] void* ibv_open_device(void*);
extern "C" [[gnu::weak]] void* ibv_create_comp_channel(void*);
extern "C" [[gnu::weak]] void* mlx5dv_create_qp(void*, void*, void*);

int main(int /*argc*/, char** argv) {
    std::printf("weak %d%d%d\n", ibv_open_device != nullptr, ibv_create_comp_channel != nullptr,
                mlx5dv_create_qp != nullptr);
    void* opened = nullptr;
    while (*++argv) {
        const std::string step = *argv;
        if (step == "open") {
            opened = required(dlopen(argv[1], std::stoi(argv[2])), "dlopen");
            argv += 2;
        } else if (step == "run") {
            reinterpret_cast<void (*)()>(required(dlsym(opened, "run"), "finding the plug-in's function"))();
        } else {
            std::printf("%s ", argv[1]);
            for (void* handle : {RTLD_DEFAULT, RTLD_NEXT, dlopen(nullptr, RTLD_LAZY)}) {
                for (const bool versioned : {false, true}) {
                    const bool found = versioned ? dlvsym(handle, argv[1], argv[2]) : dlsym(handle, argv[1]);
                    require(found == (dlerror() == nullptr), "reading dlerror");
                    std::printf("%d", found);
                }
            }
            std::puts("");
            argv += 2;
        }
    }
}
