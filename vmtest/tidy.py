"""Runs clang-tidy on each source, unless the same inputs have been found clean before, in any checkout.

With the arguments `SHARD COUNT` it takes only that share of the sources.
"""

import functools
import hashlib
import json
import platform
import re
import shlex
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path

from vmtest.paths import CHECKOUT, build_dir, cache_dir, tracked_files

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
    """The tracked files that the build compiles, each once, alone or with the rest of their target."""
    found = {path: Source(path, CHECKOUT, "clang", _BPF_FLAGS)
             for path in tracked if path.name.endswith(".bpf.c")}
    for entry in json.loads((build_dir() / "compile_commands.json").read_text()):
        path = Path(entry["file"]).resolve()
        if path in tracked or path.parent.name == "Unity":
            # CMake ends every command with "-o OBJECT -c SOURCE".
            compiler, *flags = shlex.split(entry["command"])
            source = Source(path, Path(entry["directory"]), compiler, tuple(flags[:flags.index("-o")]))
            if path.parent.name != "Unity":
                found.setdefault(path, source)
            elif first := found.get(path.parent):
                # Most of the time goes to the system's headers, so a target's batches are checked as one.
                found[path.parent] = replace(first, flags=(*first.flags, "-include", str(path)))
            else:
                found[path.parent] = source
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
    return _hash(repr((source, _TIDY, [_digest(file) for file in files])).encode())


@functools.cache
def _digest(file: Path) -> str:
    return _hash(file.read_bytes())


def _hash(data: bytes) -> str:
    """Leaves out where the checkout is, which flags and CMake's unity files both say."""
    for folder, name in ((build_dir(), b"BUILD"), (CHECKOUT, b"CHECKOUT")):
        data = re.sub(re.escape(bytes(folder)) + rb"(?![\w.-])", name, data)
    return hashlib.sha256(data).hexdigest()


def _run(source: Source, *command: str | Path) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, cwd=source.directory, stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
                          text=True, errors="replace")


def main(shard: int = 0, count: int = 1) -> int:
    chosen = sources(tracked_files())[shard::count]
    if not chosen:
        sys.exit("clang-tidy found no file to check")
    complaints = [result.stdout for source in chosen if (result := check(source)).returncode]
    print("".join(complaints), end="")
    return 1 if complaints else 0


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
