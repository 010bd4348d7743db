"""Decides what a finished guest's records mean."""

import re
from dataclasses import dataclass

from vmtest.errors import VmError

# Bits of /proc/sys/kernel/tainted. Unlike a line in the log, they cannot be cleared or scroll away.
_TAINTS = {5: "a bad page", 7: "an oops", 9: "a WARNING", 14: "a soft lockup"}
# The test driver is out of tree (O) and unsigned (E).
_ALLOWED_TAINTS = 1 << 12 | 1 << 13
_CRASH = re.compile(r"Kernel panic|Oops[: ]|kernel BUG at")
_FIRST_SIGN = re.compile(rf"{_CRASH.pattern}|BUG:|WARNING:|general protection fault")
_EXCERPT_LINES = 70


@dataclass(frozen=True)
class Records:
    status: str  # "EXIT_STATUS TAINT\n" once the command has ended
    console: str  # the serial line, and QEMU's own complaints
    log: str  # dmesg, taken after the command
    timed_out_after: float | None = None


def exit_status(records: Records) -> int:
    """The command's exit status, provided that the guest stayed healthy to the end."""
    if _CRASH.search(records.console):
        raise _failure("the guest's kernel crashed", records.console)
    if records.timed_out_after is not None:
        raise _failure(f"the guest timed out after {records.timed_out_after:g} s", records.console)
    report = re.fullmatch(r"(\d+) (\d+)\n", records.status)
    if not report:
        raise _failure("the guest was lost: it stopped without reporting an exit status", records.console)
    for bit, what in _TAINTS.items():
        if int(report[2]) >> bit & 1:
            raise _failure(f"the guest's kernel reported {what}", records.log)
    if taints := int(report[2]) & ~_ALLOWED_TAINTS:
        raise _failure(f"the guest's kernel was tainted with {taints:#x}", records.log)
    if re.search(r"^\[[ \d.]+\] BUG:", records.log, re.M):
        raise _failure("the guest's kernel reported a BUG", records.log)
    return int(report[1])


def _failure(message: str, evidence: str) -> VmError:
    lines = evidence.splitlines()
    first = next((n for n, line in enumerate(lines) if _FIRST_SIGN.search(line)), None)
    excerpt = lines[-_EXCERPT_LINES:] if first is None else lines[first:first + _EXCERPT_LINES]
    return VmError("\n  | ".join([message, *excerpt]))
