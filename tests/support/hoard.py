"""Drives the hoarder workload (see workloads/hoarder.cpp)."""

import re
import time
from pathlib import Path

import pytest

from support.paths import WORKLOADS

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


def take_over(launch, pid):
    """Starts a hoarder that has the PID of a process that is gone."""
    for _ in range(20):
        Path("/proc/sys/kernel/ns_last_pid").write_text(str(pid - 1))
        successor = launch.command(WORKLOADS / "hoarder")
        if successor.pid == pid:
            return successor
        # A kernel thread came first.
        successor.finish()
        time.sleep(0.5)
    pytest.fail(f"could not get PID {pid} again")
