"""Starting a target first, and verbstat on it afterwards."""

import itertools
import os
from pathlib import Path

import pytest

from support.paths import workload
from support.process import wait_until
from support.series import Report

needs_uprobes = pytest.mark.skipif(
    os.geteuid() != 0 or not Path("/sys/bus/event_source/devices/uprobe").exists(),
    reason="attaching needs root and a kernel with uprobes")

# verbstat starts it once the probes are on, and the end of verbstat's input ends it.
BOUND = ("sh", "-c", "echo attached; cat")


def gated(launch, name, *arguments, prefix=(), **settings):
    """Starts a workload, and waits until it stands at its gate."""
    target = launch.command(*prefix, *workload(name, *arguments), **settings)
    target.expect(r"ready( \d+)?")
    return target


def pids(*targets):
    return ",".join(str(target.pid) for target in targets)


def attach(launch, *options, **settings):
    """Returns once the probes are on. finish() ends the run."""
    observer = launch.stat(*options, command=BOUND, **settings)
    observer.expect("attached")
    return observer


def follow(observer, skip=0):
    """Yields reports as they come. Each is parsed once, since an emulated guest takes long over that."""
    def printed(number):
        alive = observer.running
        lines = observer.stdout.split("\n")[number:-1]
        assert lines or alive, f"ended before report {number}:\n{observer.stderr}"
        return lines

    for number in itertools.count(skip):
        yield Report(wait_until(lambda: printed(number), "a report")[0])


class LingeringObservers:
    """Runs of verbstat that take their uprobes off while later tests run.

    Linux 6.1 sleeps through a grace period for each probe, which makes seconds for each process. No other
    uprobe or kprobe can be attached meanwhile, so this pays only if the next test needs none.
    """

    def __init__(self, launch):
        self.launch = launch
        self._concluded = []

    def total(self, observer):
        """Ends the input of a run that `launch` started. Its exit status is left for finish() to check."""
        observer.end_input()
        self._concluded.append(observer)
        latest = max(observer.stdout.count("\n") - 1, 0)
        next(report for report in follow(observer, skip=latest) if report.type == "total")
        return observer.total()

    def finish(self):
        for observer in self._concluded:
            observer.finish()


def await_probes(observer):
    """Nothing announces that a newcomer is probed, but each probe takes a descriptor. Needs -I."""
    def settled():
        assert observer.running, observer.stderr
        descriptors = set(os.listdir(f"/proc/{observer.pid}/fd"))
        lines = observer.stdout.count("\n")
        wait_until(lambda: observer.stdout.count("\n") >= lines + 4 or not observer.running, "intervals")
        # Less a few, which come and go as it reads /proc.
        return len(set(os.listdir(f"/proc/{observer.pid}/fd")) - descriptors) < 3

    wait_until(settled, "verbstat to stop adding probes")


def overhead_notes(report):
    return [note for note in report.health["notes"] if "overhead" in note]
