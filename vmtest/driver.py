"""The stages of `./dev test`, once everything is built, and the line that sums them up."""

import functools
import os
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO

from vmtest import kernel, lint, matrix, prometheus, results, vm
from vmtest.errors import VmError
from vmtest.paths import CHECKOUT, build_dir
from vmtest.results import Tally

_PYTEST = ("/usr/bin/python3", "-m", "pytest")
# Only there to turn a hang into a failure; a loaded machine must not reach it.
_SUITE_SECONDS = 3000
_TIMED_OUT = 124
_UNIT_SHARDS = 3


def unit() -> Tally:
    trees = {"unit-sanitize": build_dir() / "sanitize", "unit": build_dir()}
    return _side_by_side(*(functools.partial(_unit_shard, suite, tree, shard)
                           for suite, tree in trees.items() for shard in range(_UNIT_SHARDS)))


def host() -> Tally:
    tally = _fetch_prometheus()
    # Apart, so that one folder's tests cannot hide that the other has none.
    for suite in ("host", "vmtest"):
        report = _fresh(f"{suite}.xml")
        tally.add(results.read(suite, report, _run(*_PYTEST, f"tests/{suite}", f"--junitxml={report}")))
    return tally


def guest() -> Tally:
    x86 = [functools.partial(_guest_suite, target) for target in matrix.TARGETS]
    tally = _fetch_prometheus()
    tally.add(_side_by_side(*x86, _arm64_suite))
    return tally


def arm64() -> Tally:
    return _side_by_side(_arm64_suite)


def _fetch_prometheus() -> Tally:
    """Ahead of the tests, since guests have no network."""
    tally = Tally()
    try:
        prometheus.fetch()
    except VmError as error:
        print(error)
        tally.failures.append(f"prometheus: {str(error).splitlines()[0]}")
    return tally


def _side_by_side(*suites: Callable[[], tuple[Path, Tally]]) -> Tally:
    tally = Tally()
    with ThreadPoolExecutor(len(suites)) as pool:
        for future in [pool.submit(suite) for suite in suites]:
            log, result = future.result()
            print(f"-- {log.stem}: {result}\n{log.read_text(errors='replace')}")
            tally.add(result)
    return tally


def _unit_shard(suite: str, tree: Path, shard: int) -> tuple[Path, Tally]:
    report, log = _fresh(f"{suite}-{shard}.xml"), _fresh(f"{suite}-{shard}.log")
    with log.open("wb") as output:
        status = _run("env", f"GTEST_TOTAL_SHARDS={_UNIT_SHARDS}", f"GTEST_SHARD_INDEX={shard}",
                      tree / "tests/unit_tests", "--gtest_brief=1", f"--gtest_output=xml:{report}",
                      output=output)
    return log, results.read(suite, report, status)


def _arm64_suite() -> tuple[Path, Tally]:
    """Python is too slow for that guest, so pytest runs here and boots it."""
    report, log = _fresh("arm64.xml"), _fresh("arm64.log")
    sys.stdout.write("arm64: running\n")
    with log.open("wb") as output:
        status = _run(*_PYTEST, "tests/arm64", "--color=no", f"--junitxml={report}", output=output)
    return log, results.read("arm64", report, status, allow_skips=False)


def _guest_suite(target: matrix.Target) -> tuple[Path, Tally]:
    suite = f"guest-{target.version}"
    report, log = _fresh(f"{suite}.xml"), _fresh(f"{suite}.log")
    sys.stdout.write(f"{suite}: running; to watch, tail -f {log}\n")
    # The manual's commands are the same on every kernel, so one is enough.
    folders = ["tests/guest", *(["tests/manual"] if target == matrix.find() else [])]
    # With -v, the log of a guest that crashed ends in the name of the test that did it.
    command = [*_PYTEST, *folders, "-v", "--color=no", "--durations=10", f"--junitxml={report}"]
    allow_skips = os.environ.get("CI") != "true"
    with log.open("wb") as output:
        try:
            status = vm.run(kernel.fetch(target), command, output, output, _SUITE_SECONDS)
        except VmError as error:
            output.write(f"\nvmtest: {error}\n".encode())
            tally = results.read(suite, report, 0, allow_skips) if report.exists() else Tally()
            tally.failures.append(f"{suite}: {str(error).splitlines()[0]}")
            return log, tally
    return log, results.read(suite, report, status, allow_skips)


def _fresh(name: str) -> Path:
    """A result file's path, cleared so that an earlier run's results cannot be counted again."""
    path = build_dir() / "test-results" / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    return path


def _run(*command: str | Path, output: IO[bytes] | None = None) -> int:
    environment = dict(os.environ, VERBSTAT_BUILD_DIR=str(build_dir()), PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
    try:
        return subprocess.run(command, cwd=CHECKOUT, env=environment, stdout=output, stderr=output,
                              timeout=_SUITE_SECONDS).returncode
    except subprocess.TimeoutExpired as error:
        print(error)
        return _TIMED_OUT
    except OSError as error:
        print(error)
        return 127


def main(names: list[str]) -> int:
    stages = {"lint": lint.run, "unit": unit, "host": host, "guest": guest, "arm64": arm64}
    chosen = dict.fromkeys(names or stages)
    if "guest" in chosen:
        chosen.pop("arm64", None)
    total = Tally()
    for name in chosen:
        print(f"== {name}")
        start = time.monotonic()
        tally = stages[name]()
        print(f"== {name} {'FAILED' if tally.failures else 'ok'} after {time.monotonic() - start:.0f} s")
        total.add(tally)
    for failure in total.failures:
        print(f"FAILED {failure}")
    print(total)
    return 1 if total.failures else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
