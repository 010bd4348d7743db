"""The static checks, over the files that git tracks."""

import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from vmtest import tidy
from vmtest.paths import CHECKOUT, build_dir
from vmtest.results import Tally


def run() -> Tally:
    """Each tool counts as one test."""
    listing = subprocess.check_output(["git", "ls-files", "-z"], cwd=CHECKOUT, text=True)
    files = [path for name in listing.split("\0") if (path := CHECKOUT / name).is_file()]
    python = [path for path in files if path.suffix == ".py"]
    tools: dict[str, tuple[list[str], list[Path]]] = {
        "clang-format": (["--dry-run", "-Werror"],
                         [path for path in files if path.suffix in (".c", ".h", ".cc", ".cpp", ".hpp")]),
        "shellcheck": ([], [path for path in files if _is_shell(path)]),
        "flake8": ([], python),
        "mypy": (["--strict", f"--cache-dir={build_dir()}/mypy"],
                 [path for path in python if not path.is_relative_to(CHECKOUT / "tests")]),
    }

    tally = Tally()
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        jobs = {tool: [pool.submit(_run, tool, *flags, *paths)] if paths else []
                for tool, (flags, paths) in tools.items()}
        jobs["clang-tidy"] = [pool.submit(tidy.check, source) for source in tidy.sources(files)]
        for tool, futures in jobs.items():
            complaints = [result.stdout for future in futures if (result := future.result()).returncode]
            print("".join(complaints), end="")
            if not futures:
                tally.failures.append(f"lint: {tool} found no file to check")
            elif complaints:
                tally.failures.append(f"lint: {tool}")
            else:
                tally.passed += 1
                print(f"{tool}: clean")
    return tally


def _is_shell(path: Path) -> bool:
    with path.open("rb") as file:
        return path.suffix == ".sh" or bool(re.match(rb"#!.*\b(ba|da)?sh\b", file.readline()))


def _run(*command: str | Path) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, cwd=CHECKOUT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
                          text=True, errors="replace")
