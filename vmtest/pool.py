"""Runs commands side by side, each once those that it depends on have succeeded."""

import os
import subprocess
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from vmtest.paths import CHECKOUT


@dataclass(frozen=True)
class Job:
    name: str
    stage: str
    command: Sequence[str | Path]
    log: Path
    after: Sequence[str] = ()
    report: Path | None = None  # the JUnit XML that the command writes, if it runs tests


@dataclass(frozen=True)
class Outcome:
    job: Job
    status: int | None  # None if it never started, because a job that it depends on failed
    start: float
    end: float
    cpu_seconds: float


def run(jobs: Sequence[Job], slots: int) -> Iterator[Outcome]:
    """Yields each job's outcome as it ends. Of the jobs that are ready, the earliest in the list starts."""
    waiting = list(jobs)
    running: dict[int, tuple[Job, subprocess.Popen[bytes], float]] = {}
    succeeded: dict[str, bool] = {}
    try:
        while waiting or running:
            ready = next((job for job in waiting if all(name in succeeded for name in job.after)), None)
            now = time.monotonic()
            if ready and not all(succeeded[name] for name in ready.after):
                waiting.remove(ready)
                succeeded[ready.name] = False
                yield Outcome(ready, None, now, now, 0)
            elif ready and len(running) < slots:
                waiting.remove(ready)
                process = _start(ready)
                running[process.pid] = ready, process, now
            elif running:
                pid, status, usage = os.wait4(-1, 0)
                if pid in running:
                    job, process, start = running.pop(pid)
                    process.returncode = os.waitstatus_to_exitcode(status)
                    succeeded[job.name] = process.returncode == 0
                    yield Outcome(job, process.returncode, start, time.monotonic(),
                                  usage.ru_utime + usage.ru_stime)
            else:
                raise ValueError(f"these jobs wait for each other, or for a job that is not listed: "
                                 f"{', '.join(job.name for job in waiting)}")
    finally:
        for _, process, _ in running.values():
            process.terminate()


def _start(job: Job) -> subprocess.Popen[bytes]:
    job.log.parent.mkdir(parents=True, exist_ok=True)
    with job.log.open("wb") as log:
        return subprocess.Popen(job.command, cwd=CHECKOUT, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
