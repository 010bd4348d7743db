"""Drives the hoarder workload (see workloads/hoarder.cpp)."""

import re

RESET, INIT, RTR, RTS, ERR = 0, 1, 2, 3, 6
GATE = "gate 0 0"


def order(hoarder, *lines):
    done = len(re.findall(r"^ok \d+$", hoarder.stdout + hoarder.stderr, re.MULTILINE))
    for line in lines:
        hoarder.tell(line)
    hoarder.expect(f"ok {done + len(lines)}")


def destinations(report, **labels):
    """Live, created and destroyed."""
    return tuple(report.sum(f"ah_destinations{end}", **labels) for end in ("", "_created", "_destroyed"))
