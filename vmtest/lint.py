"""Runs one static checker, named by the argument, over the files that git tracks."""

import re
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from vmtest.paths import CHECKOUT, build_dir, tracked_files


def _is_shell(path: Path) -> bool:
    with path.open("rb") as file:
        return path.suffix == ".sh" or bool(re.match(rb"#!.*\b(ba|da)?sh\b", file.readline()))


# Each one's options, and the files that it checks.
TOOLS: dict[str, tuple[list[str], Callable[[Path], bool]]] = {
    "mypy": (["--strict", f"--cache-dir={build_dir()}/mypy"],
             lambda path: path.suffix == ".py" and not path.is_relative_to(CHECKOUT / "tests")),
    "flake8": ([], lambda path: path.suffix == ".py"),
    "clang-format": (["--dry-run", "-Werror"],
                     lambda path: path.suffix in (".c", ".h", ".cc", ".cpp", ".hpp")),
    "shellcheck": ([], _is_shell),
}


def main(tool: str) -> int:
    options, checks = TOOLS[tool]
    files = [path for path in tracked_files() if checks(path)]
    if not files:
        sys.exit(f"{tool} found no file to check")
    return subprocess.run([tool, *options, *files], cwd=CHECKOUT).returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
