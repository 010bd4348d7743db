"""Debian's kernel packages, unpacked into the cache rather than installed."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from vmtest import debian
from vmtest.matrix import Target


@dataclass(frozen=True)
class Kernel:
    target: Target
    root: Path
    release: str

    @property
    def image(self) -> Path:
        return self.root / "boot" / f"vmlinuz-{self.release}"

    @property
    def modules(self) -> Path:
        return self.root / "lib/modules" / self.release

    def load_order(self, names: Iterable[str]) -> list[Path]:
        """The files to insmod for these modules, dependencies first; none for a built-in one."""
        lines = debian.run("/sbin/modprobe", "-C", "/dev/null", "-d", self.root, "-S", self.release,
                           "--show-depends", "-a", *names)
        return [Path(file) for file in dict.fromkeys(re.findall(r"^insmod (.*\.ko) *$", lines, re.M))]


def fetch(target: Target) -> Kernel:
    """Returns the cached kernel, downloading it on first use."""
    def fill(archive: debian.Archive, root: Path) -> None:
        archive.unpack([archive.kernel_behind(target.meta_package)], root)
        _prepare_modules(root)

    root = debian.cached(target.meta_package, target.arch, fill)
    return Kernel(target, root, _release(root))


def _prepare_modules(root: Path) -> None:
    # Once here is cheaper than at every modprobe under emulation, and depmod would unpack them all anyway.
    compressed = "\0".join(str(module) for module in root.rglob("*.ko.xz"))
    debian.run("xargs", "-0", "-r", "-n", "200", "-P", "4", "xz", "-d", stdin=compressed)
    debian.run("/sbin/depmod", "-b", root, _release(root))


def _release(root: Path) -> str:
    return next((root / "lib/modules").iterdir()).name
