"""Debian's Prometheus server and promtool, unpacked into the cache, since installing them starts a service."""

from pathlib import Path

from vmtest import debian
from vmtest.matrix import X86_64


def fetch() -> Path:
    """The folder that holds both programs, downloaded on first use."""
    return debian.cached("prometheus", X86_64, lambda archive, root: archive.unpack(["prometheus"], root)) / "usr/bin"
