# Users' own BPF objects.
