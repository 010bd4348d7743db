"""Command lines for the arm64 guest. pytest stays on the host, and one boot runs all that the tests need."""

import shlex
from dataclasses import dataclass

import pytest

from support.series import Report
from vmtest.matrix import ARM64
from vmtest.paths import build_dir

WORKLOADS = build_dir(ARM64) / "tests/arm64"
PAIR = "tests/arm64/pair.sh"
# The architecture's own event numbers.
INST_RETIRED, CPU_CYCLES = 0x08, 0x11
COMMANDS = {}


@dataclass(frozen=True)
class Outcome:
    status: int
    stdout: str
    stderr: str

    @property
    def report(self):
        assert self.status == 0, self.stderr
        line, = self.stdout.splitlines()
        return Report(line)


def in_guest(name, *command):
    """Makes the fixture `name`, whose value is the command's Outcome."""
    assert name not in COMMANDS
    COMMANDS[name] = shlex.join(map(str, command))

    @pytest.fixture(scope="session", name=name)
    def outcome(outcomes):
        return outcomes[name]

    return outcome


def event(report, name, series="call_events", **labels):
    return report.one(series, event=name, **labels)


def ipc(report, **labels):
    return report.one("ipc", **labels)


def raw(code, name, modes="u"):
    return f"armv8_pmuv3/event={code:#x},name={name}/{modes}"
