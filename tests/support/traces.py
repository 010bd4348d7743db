"""What a tracer leaves in the kernel, in shared folders and in the code of its target."""

import json
import subprocess
from pathlib import Path


def traces():
    """Everything that a tracer could leave in the kernel or in shared folders."""
    found = {(kind, entry["id"]) for kind in ("prog", "map", "link")
             for entry in json.loads(subprocess.check_output(["bpftool", "-j", kind, "show"]))
             # bpftool's own probes of the kernel come and go.
             if not entry.get("name", "").startswith(("libbpf_", "pid_iter"))}
    for events in ("kprobe_events", "uprobe_events"):
        found |= {(events, line) for line in Path("/sys/kernel/tracing", events).read_text().splitlines()}
    for folder in ("/sys/fs/bpf", "/dev/shm", "/run/verbstat", "/tmp"):
        found |= {("file", path) for path in Path(folder).glob("*")}
    return found


def patched_libraries(pid):
    """The verbs libraries whose code in the process differs from their files, as it does under a uprobe."""
    found = set()
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
            span, access, offset, *_, path = line.split()
            if "x" in access and "libibverbs" in path:
                start, end = (int(edge, 16) for edge in span.split("-"))
                original = Path(path).read_bytes()[int(offset, 16):][:end - start]
                memory.seek(start)
                if memory.read(len(original)) != original:
                    found.add(path)
    return found
