// The kernel and uprobe sources' programs, as one object so that they share their maps.
#include "bpf/census.bpf.h"
#include "bpf/consumer_control.bpf.h"
#include "bpf/consumer_data_path.bpf.h"
#include "bpf/descent.bpf.h"
#include "bpf/management.bpf.h"
#include "bpf/uprobes.bpf.h"
#include "bpf/user_clues.bpf.h"
#include "bpf/user_commands.bpf.h"
#include "bpf/user_objects.bpf.h"

char LICENSE[] SEC("license") = "GPL";
