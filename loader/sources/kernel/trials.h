// Trying each probe mechanism, on a function that nothing calls. Each returns 0 or an errno.
#pragma once

namespace verbstat::trials {

int load_program();
int fentry();
int kprobe();
int uprobe();

}  // namespace verbstat::trials
