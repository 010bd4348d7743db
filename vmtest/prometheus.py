"""Debian's Prometheus server and promtool, unpacked rather than installed, since that starts a service."""

import shutil
from pathlib import Path

from vmtest import debian
from vmtest.matrix import X86_64
from vmtest.paths import build_dir, locked


def fetch() -> Path:
    """The folder that holds both. It is in the build tree, which guests see wherever the cache may be."""
    folder = build_dir() / "prometheus"
    if folder.exists():
        return folder
    root = debian.cached("prometheus", X86_64, lambda archive, root: archive.unpack(["prometheus"], root))
    with locked(root):
        if not folder.exists():
            partial = folder.with_suffix(".partial")
            shutil.copytree(root / "usr/bin", partial, dirs_exist_ok=True)
            partial.rename(folder)
    return folder
