"""Runs clang-tidy on one source, unless the very same inputs have been found clean before."""

import functools
import hashlib
import json
import platform
import shlex
import subprocess
from dataclasses import dataclass
from pathlib import Path

from vmtest.paths import CHECKOUT, build_dir, cache_dir

# The compile commands are GCC's, and may name warnings that clang lacks.
_TIDY = ("clang-tidy", "--quiet", "--warnings-as-errors=*", "--extra-arg=-Wno-unknown-warning-option",
         f"--config-file={CHECKOUT}/.clang-tidy")
_BPF_FLAGS = ("-target", "bpf", "-mcpu=v3", "-D__TARGET_ARCH_x86", "-I.",
              f"-I/usr/include/{platform.machine()}-linux-gnu")


@dataclass(frozen=True)
class Source:
    path: Path
    directory: Path
    compiler: str
    flags: tuple[str, ...]


def sources(tracked: list[Path]) -> list[Source]:
    """The tracked files that the build compiles, each once, alone or in the unit that includes them."""
    found = {path: Source(path, CHECKOUT, "clang", _BPF_FLAGS)
             for path in tracked if path.name.endswith(".bpf.c")}
    for entry in json.loads((build_dir() / "compile_commands.json").read_text()):
        path = Path(entry["file"]).resolve()
        if path in tracked or path.parent.name == "Unity":
            # CMake ends every command with "-o OBJECT -c SOURCE".
            compiler, *flags = shlex.split(entry["command"])
            source = Source(path, Path(entry["directory"]), compiler, tuple(flags[:flags.index("-o")]))
            found.setdefault(path, source)
    return list(found.values())


def check(source: Source) -> subprocess.CompletedProcess[str]:
    inputs = _run(source, source.compiler, *source.flags, "-M", "-MT", "inputs", source.path)
    if inputs.returncode:
        return inputs
    stamp = cache_dir() / "tidy" / _key(source, shlex.split(inputs.stdout.replace("\\\n", " "))[1:])
    if stamp.exists():
        return subprocess.CompletedProcess(_TIDY, 0, "")
    result = _run(source, *_TIDY, source.path, "--", *source.flags)
    if not result.returncode:
        stamp.parent.mkdir(exist_ok=True)
        stamp.touch()
    return result


def _key(source: Source, inputs: list[str]) -> str:
    files = [*(source.directory / name for name in inputs), CHECKOUT / ".clang-tidy",
             Path("/usr/bin/clang-tidy")]
    return hashlib.sha256(repr((source, _TIDY, [_digest(file) for file in files])).encode()).hexdigest()


@functools.cache
def _digest(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()


def _run(source: Source, *command: str | Path) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, cwd=source.directory, stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
                          text=True, errors="replace")
