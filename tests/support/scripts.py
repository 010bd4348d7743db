"""perf's packaged script for cycles per instruction."""

import functools
import re
import subprocess

_LINE = r" *([\d.]+): cpu (-?\d+), thread (-?\d+) -> cpi ([\d.]+) \((\d+)/(\d+)\)"


@functools.cache
def stat_cpi():
    files = subprocess.check_output(["dpkg", "-L", "linux-perf"], text=True).splitlines()
    path, = (name for name in files if name.endswith("/stat-cpi.py"))
    return path


def cpi_rows(output):
    """Its lines, as (seconds, cpu, thread, cpi, cycles, instructions)."""
    kinds = (float, int, int, float, int, int)
    return [tuple(kind(text) for kind, text in zip(kinds, re.fullmatch(_LINE, line).groups()))
            for line in output.splitlines()]
