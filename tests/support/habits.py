"""Runs the cases of the habits workload."""

import re

from support.paths import workload
from support.process import wait_until


def habit(launch, *arguments, options=(), prefix=()):
    return launch.stat(*options, command=[*prefix, *workload("habits", *arguments)])


def facts(run):
    lines = re.findall(r"^fact (\w+) (-?\d+)$", run.stdout + run.stderr, re.MULTILINE)
    return {name: int(value) for name, value in lines}


def next_interval(run):
    """One that was taken wholly after this call."""
    return run.await_report("interval", after=len(run.reports()) + 1)


def interval_where(run, condition, what):
    after = len(run.reports())
    return wait_until(lambda: [report for report in run.reports()[after:] if condition(report)], what)[0]


def problems(report):
    """The entries of `errors` by what they are, which the series must agree with."""
    found = sorted(entry["what"] for entry in report.json["errors"])
    assert report.by("problems", "what") == {what: found.count(what) for what in found}
    return found
