// One name with two versions, as libibverbs has.

namespace {
volatile int last_version;
}

extern "C" {
void first_edition() { last_version = 1; }
void second_edition() { last_version = 2; }
}

asm(".symver first_edition, versioned@NAMES_1");
asm(".symver second_edition, versioned@@NAMES_2");
