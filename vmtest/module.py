"""Builds the test driver, whose sources are in the folder of the same name, for a guest's kernel."""

import hashlib
import os
import shutil
import sys
import tempfile
from pathlib import Path

from vmtest import debian, headers
from vmtest.kernel import Kernel
from vmtest.paths import cache_dir, locked

NAME = "vsdev.ko"
SOURCES = Path(__file__).with_suffix("")


def build(kernel: Kernel, sources: Path = SOURCES) -> Path:
    """Returns the module. It is cached under a hash of its sources, so checkouts can share a cache."""
    files = {path.name: path.read_bytes() for path in sorted(sources.iterdir())
             if path.name == "Kbuild" or path.suffix in (".c", ".h")}
    digest = hashlib.sha256(repr((files, Path(__file__).read_bytes())).encode()).hexdigest()
    folder = cache_dir() / f"vsdev-{kernel.release}"
    module = folder / f"{digest[:16]}.ko"
    with locked(folder):
        if not module.exists():
            tree = headers.fetch(kernel)
            print(f"vmtest: building {NAME} for {kernel.release}", file=sys.stderr)
            folder.mkdir(exist_ok=True)
            with tempfile.TemporaryDirectory(prefix="vsdev-") as work:
                for name, content in files.items():
                    Path(work, name).write_bytes(content)
                compile_with_btf(tree, Path(work, NAME))
                # It appears by rename, so an interrupted copy is never mistaken for a whole one.
                Path(shutil.copy(Path(work, NAME), folder / "partial")).rename(module)
    return module


def compile_with_btf(tree: Path, module: Path, *settings: str) -> None:
    """Makes the module from the sources in its folder, against the headers in `tree`."""
    # Kbuild would add BTF only beside a whole vmlinux. fentry cannot attach to a module that has none.
    debian.run("make", "-C", tree, f"-j{len(os.sched_getaffinity(0))}", f"M={module.parent}",
               "CONFIG_DEBUG_INFO_BTF_MODULES=", *settings, "modules")
    debian.run("env", "LLVM_OBJCOPY=objcopy", "pahole", "-J", "--btf_gen_floats",
               "--btf_base", tree / headers.BASE_BTF, module)
    debian.run("objcopy", "--strip-debug", module)
