"""Debian's packages, of any architecture, unpacked into the cache rather than installed."""

import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

from vmtest.errors import VmError
from vmtest.matrix import Arch
from vmtest.paths import cache_dir, locked


class Archive:
    """apt with lists of its own, which need no root and cannot name a version that the mirror has dropped."""

    def __init__(self, arch: Arch, work: Path) -> None:
        self._work = work
        for folder in ("lists", "archives"):
            (work / folder / "partial").mkdir(parents=True)
        # With nothing recorded as installed, apt fetches every dependency.
        (work / "status").touch()
        settings = {"Dir::State::Lists": work / "lists", "Dir::State::status": work / "status",
                    "Dir::Cache": work, "Dir::Cache::archives": work / "archives",
                    "APT::Architecture": arch.debian, "APT::Architectures": arch.debian,
                    "Debug::NoLocking": "true", "Acquire::Languages": "none", "Acquire::Retries": 3}
        self._options = [f"-o{name}={value}" for name, value in settings.items()]
        run("apt-get", *self._options, "update")

    def kernel_behind(self, meta_package: str) -> str:
        description = run("apt-cache", *self._options, "show", "--no-all-versions", meta_package)
        package = re.search(r"^Depends: (linux-image-[^\s,]+)", description, re.M)
        if not package:
            raise VmError(f"apt has no kernel behind {meta_package}; enable Debian 12's security archive")
        return package[1]

    def version(self, package: str) -> str:
        description = run("apt-cache", *self._options, "show", "--no-all-versions", package)
        version = re.search(r"^Version: (\S+)", description, re.M)
        if not version:
            raise VmError(f"apt has no {package}")
        return version[1]

    def dependencies(self, package: str) -> list[str]:
        """The direct ones only."""
        return re.findall(r"^ +Depends: (\S+)", run("apt-cache", *self._options, "depends", package), re.M)

    def with_dependencies(self, packages: Iterable[str]) -> list[str]:
        plan = run("apt-get", *self._options, "install", "--simulate", "--no-install-recommends", *packages)
        return re.findall(r"^Inst (\S+)", plan, re.M)

    def unpack(self, packages: Iterable[str], root: Path) -> None:
        """No maintainer script runs."""
        run("apt-get", *self._options, "download", *packages, cwd=self._work)
        for file in sorted(self._work.glob("*.deb")):
            run("dpkg", "-x", file, root)


def cached(name: str, arch: Arch, fill: Callable[[Archive, Path], None]) -> Path:
    """The cache's folder of this name, which `fill` makes on first use."""
    root = cache_dir() / name
    with locked(root):
        if not root.exists():
            print(f"vmtest: downloading {name} into {root.parent}", file=sys.stderr)
            # The entry appears by rename, so an interrupted download is never mistaken for a whole one.
            work = Path(f"{root}.partial")
            shutil.rmtree(work, ignore_errors=True)
            fill(Archive(arch, work), work / "root")
            (work / "root").rename(root)
            shutil.rmtree(work)
    return root


def run(*command: str | Path, cwd: Path | None = None, stdin: str = "") -> str:
    result = subprocess.run(command, cwd=cwd, input=stdin, capture_output=True, text=True)
    if result.returncode:
        raise VmError(f"{' '.join(map(str, command))} failed:\n{result.stderr.strip()}")
    return result.stdout
