"""Holds verbstat up in a write to its standard output."""

import fcntl
import os
from pathlib import Path

from support.process import wait_until


def full_pipe():
    reader, writer = os.pipe()
    os.write(writer, b"\n" * fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, 4096))
    return reader, writer


def await_blocked_output(run):
    """The first argument of the system call that it sleeps in is stdout."""
    wait_until(lambda: Path(f"/proc/{run.pid}/syscall").read_text().split()[1:2] == ["0x1"], "a write")
