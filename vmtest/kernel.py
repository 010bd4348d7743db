"""Debian's kernel packages, unpacked into the cache rather than installed."""

import re
import shutil
import subprocess
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from vmtest.errors import VmError
from vmtest.matrix import Target
from vmtest.paths import cache_dir, locked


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
        lines = _run("/sbin/modprobe", "-C", "/dev/null", "-d", self.root, "-S", self.release,
                     "--show-depends", "-a", *names)
        return [Path(file) for file in dict.fromkeys(re.findall(r"^insmod (.*\.ko) *$", lines, re.M))]


def fetch(target: Target) -> Kernel:
    """Returns the cached kernel, downloading it on first use."""
    root = cache_dir() / target.meta_package
    with locked(root):
        if not root.exists():
            # The entry appears by rename, so an interrupted download is never mistaken for a kernel.
            work = Path(f"{root}.partial")
            shutil.rmtree(work, ignore_errors=True)
            work.mkdir()
            _unpack(_download(target, work), work / "root")
            (work / "root").rename(root)
            shutil.rmtree(work)
    return Kernel(target, root, _release(root))


def _download(target: Target, work: Path) -> Path:
    print(f"vmtest: downloading {target.meta_package} into {work.parent}", file=sys.stderr)
    # Private package lists need no root, and cannot name a kernel that the mirror has since dropped.
    (work / "lists/partial").mkdir(parents=True)
    apt = ("-o", f"Dir::State::Lists={work}/lists", "-o", f"Dir::Cache={work}",
           "-o", "Acquire::Languages=none", "-o", "Acquire::Retries=3")
    _run("apt-get", *apt, "update")
    description = _run("apt-cache", *apt, "show", "--no-all-versions", target.meta_package)
    package = re.search(r"^Depends: (linux-image-[^\s,]+)", description, re.M)
    if not package:
        raise VmError(f"apt has no kernel behind {target.meta_package}; enable Debian 12's security archive")
    _run("apt-get", *apt, "download", package[1], cwd=work)
    return next(work.glob("*.deb"))


def _unpack(package: Path, root: Path) -> None:
    _run("dpkg", "-x", package, root)
    # Once here is cheaper than at every modprobe under emulation, and depmod would unpack them all anyway.
    compressed = "\0".join(str(module) for module in root.rglob("*.ko.xz"))
    _run("xargs", "-0", "-r", "-n", "200", "-P", "4", "xz", "-d", stdin=compressed)
    _run("/sbin/depmod", "-b", root, _release(root))


def _release(root: Path) -> str:
    return next((root / "lib/modules").iterdir()).name


def _run(*command: str | Path, cwd: Path | None = None, stdin: str = "") -> str:
    result = subprocess.run(command, cwd=cwd, input=stdin, capture_output=True, text=True)
    if result.returncode:
        raise VmError(f"{' '.join(map(str, command))} failed:\n{result.stderr.strip()}")
    return result.stdout
