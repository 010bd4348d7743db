// Linked statically, so that no preloaded library can reach it. It fails if it is given an argument.

#include <cstdio>

int main(int argc, char** /*argv*/) {
    std::puts("static");
    return argc > 1 ? 1 : 0;
}
