// Linked statically, so that no preloaded library can reach it.

#include <cstdio>

int main() { std::puts("static"); }
