// The kernel source's programs, as one object so that they share their maps.
#include "bpf/consumer_control.bpf.h"
#include "bpf/consumer_data_path.bpf.h"
#include "bpf/descent.bpf.h"
#include "bpf/user_commands.bpf.h"
#include "bpf/user_objects.bpf.h"

char LICENSE[] SEC("license") = "GPL";
