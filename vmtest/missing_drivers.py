"""Builds the RDMA drivers that Debian's kernels leave out, from Debian's own source for each kernel."""

import shutil
import sys
import tempfile
from pathlib import Path

from vmtest import debian, headers, module
from vmtest.errors import VmError
from vmtest.kernel import Kernel
from vmtest.paths import locked

_INFINIBAND = "drivers/infiniband"
# Each module's folder under that one, and the option that its Makefile asks for.
DRIVERS = {"efa": ("hw/efa", "CONFIG_INFINIBAND_EFA"), "siw": ("sw/siw", "CONFIG_RDMA_SIW")}


def install(kernel: Kernel) -> None:
    """Adds them to the cached kernel's modules on first use, so that modprobe finds them in a guest."""
    with locked(Path(f"{kernel.root}-missing-drivers")):
        known = (kernel.modules / "modules.dep").read_text()
        missing = {name: facts for name, facts in DRIVERS.items() if f"/{name}.ko:" not in known}
        if not missing:
            return
        sources = _fetch_sources(kernel)
        print(f"vmtest: building {' and '.join(missing)} for {kernel.release}", file=sys.stderr)
        with tempfile.TemporaryDirectory(prefix="drivers-") as work:
            for name, (folder, option) in missing.items():
                built = shutil.copytree(sources / folder, Path(work, name)) / f"{name}.ko"
                module.compile_with_btf(headers.fetch(kernel), built, f"{option}=m")
                destination = kernel.modules / "updates" / _INFINIBAND / folder
                destination.mkdir(parents=True, exist_ok=True)
                shutil.copy(built, destination)
        debian.run("/sbin/depmod", "-b", kernel.root, kernel.release)


def _fetch_sources(kernel: Kernel) -> Path:
    package = f"linux-source-{kernel.target.version}"

    def fill(archive: debian.Archive, root: Path) -> None:
        whole = root.with_name("package")
        try:
            archive.unpack([f"{package}={archive.version(f'linux-headers-{kernel.release}')}"], whole)
        except VmError as error:
            raise VmError(f"cannot fetch the source of {kernel.release}; if apt no longer has it, "
                          f"delete {kernel.root} to move to a newer kernel\n{error}") from error
        # With --occurrence, tar stops once it is past the folder, half way through the archive. Given several
        # folders, it would stop at the first file of the last.
        debian.run("tar", "-x", "-f", whole / f"usr/src/{package}.tar.xz", "-C", whole, "--occurrence",
                   f"{package}/{_INFINIBAND}")
        for folder, _ in DRIVERS.values():
            shutil.copytree(whole / package / _INFINIBAND / folder, root / folder)

    return debian.cached(f"driver-sources-{kernel.release}", kernel.target.arch, fill)
