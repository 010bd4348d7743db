#!/usr/bin/env python3
"""`replay.py [VERBSTAT] [INTERVALS]`: how `verbstat report` scales with intervals, ranks and processes."""

import json
import re
import resource
import subprocess
import sys
import tempfile
import zlib
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
SECOND = 10**9


def sealed(entry):
    body = json.dumps(entry, separators=(",", ":"))[:-1]
    return f'{body},"crc":"{zlib.crc32(body.encode()):08x}"}}\n'


def write_recording(path, intervals, rank=0):
    """Repeats the sample's first interval."""
    header, first = map(json.loads, (CHECKOUT / "tests/recordings/v1.data").read_text().splitlines()[:2])
    del header["crc"], first["crc"]
    with path.open("w") as file:
        file.write(sealed(header | {"host": f"n{rank // 8}", "rank": rank}))
        for n in range(intervals):
            file.write(sealed(first | {"n": n + 1, "start_ns": first["start_ns"] + n * SECOND,
                                       "elapsed_ns": SECOND}))
        file.write(sealed(first | {"type": "total", "n": intervals + 1, "elapsed_ns": intervals * SECOND}))
    return path


def write_short_processes(path, count):
    """A cut recording, each of whose intervals has a process of its own."""
    header, first = map(json.loads, (CHECKOUT / "tests/recordings/v1.data").read_text().splitlines()[:2])
    del header["crc"], first["crc"]
    with path.open("w") as file:
        file.write(sealed(header))
        for n in range(count):
            series = [{"name": "calls", "kind": "counter", "value": 1,
                       "labels": {"pid": str(n), "verb": verb}} for verb in ("alloc_pd", "dealloc_pd")]
            file.write(sealed(first | {"n": n + 1, "start_ns": first["start_ns"] + n * SECOND,
                                       "elapsed_ns": SECOND, "series": series}))
    return path


def cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(verbstat, *options):
    """CPU seconds and peak KiB. The peak is read from /proc, since rusage would count this script's too."""
    def limit_descriptors():
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))

    start, peak = cpu_seconds(), 0
    with subprocess.Popen([verbstat, "report", "-j", *options], stdout=subprocess.PIPE,
                          preexec_fn=limit_descriptors) as process:
        while process.stdout.read1():
            if found := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text()):
                peak = int(found[1])
    if process.returncode != 0:
        sys.exit(f"verbstat report exited with {process.returncode}")
    return cpu_seconds() - start, peak


def compare(what, small, large):
    print(f"{what}: {large[0] / small[0]:.1f} times the time ({small[0]:.2f} s to {large[0]:.2f} s), "
          f"{large[1] / small[1]:.2f} times the memory ({small[1] / 1024:.1f} to {large[1] / 1024:.1f} MiB)")


def main(verbstat=CHECKOUT / "build/verbstat", intervals=2000):
    intervals = int(intervals)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        runs = [write_recording(folder / str(count), count) for count in (intervals, 10 * intervals)]
        compare(f"{intervals:,} to {10 * intervals:,} intervals",
                *(measure(verbstat, "-i", run) for run in runs))
        runs = [write_short_processes(folder / f"short{count}", count)
                for count in (intervals, 10 * intervals)]
        compare(f"{intervals:,} to {10 * intervals:,} short-lived processes",
                *(measure(verbstat, "--total", "-i", run) for run in runs))
        ranks = [write_recording(folder / f"rank{rank}", 10, rank) for rank in range(1000)]
        compare("100 to 1,000 ranks of 10 intervals, with 64 descriptors",
                *(measure(verbstat, "-i", *ranks[:count]) for count in (100, 1000)))


if __name__ == "__main__":
    main(*sys.argv[1:])
