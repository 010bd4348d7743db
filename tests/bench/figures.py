"""Interleaved rounds, and the ratios that are taken within each."""

import statistics
from typing import NamedTuple

CALLS = ("post", "empty poll", "poll of one")


class Row(NamedTuple):
    """`ours` and `theirs` have a figure for each round. A row with no target explains another."""
    path: str
    beside: str
    unit: str
    ours: list
    theirs: list
    target: float | None = None
    noise: float = 0

    @property
    def ratios(self):
        # A peer's cost that is lost in the noise is not a negative one.
        return [ours / theirs if theirs > 0 else float("inf") for ours, theirs in zip(self.ours, self.theirs)]

    @property
    def met(self):
        return statistics.median(self.ratios) <= max(self.target, 1 + self.noise if self.noise else 0)

    def cells(self):
        ratios = self.ratios
        verdict = ""
        if self.target is not None:
            target = ratio(self.target) if self.target < 0.02 else f"{self.target:g}"
            verdict = f"{target}, {'met' if self.met else 'MISSED'}"
        return (self.path, self.beside, self.unit, number(statistics.median(self.ours)),
                number(statistics.median(self.theirs)), ratio(statistics.median(ratios)),
                f"{ratio(min(ratios))} to {ratio(max(ratios))}",
                verdict + (f" (noise {self.noise:.1%})" if self.noise else ""))


def number(value):
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def ratio(value):
    if 0 < value < 0.02:
        return f"1/{1 / value:.0f}"
    return f"{value:.4f}" if 0.99 < value < 1.01 else f"{value:.2f}"


def interleave(rounds, **variants):
    """Each variant's results. Each round starts with another, so that none always follows the same one."""
    names = list(variants)
    results = {name: [] for name in names}
    for turn in range(rounds):
        for name in names[turn % len(names):] + names[:turn % len(names)]:
            results[name].append(variants[name]())
    return results


def added(results, name, call, base="bare"):
    return [observed[call] - bare[call] for observed, bare in zip(results[name], results[base])]


def compare(results, path, ours, beside, theirs, unit, target=None, calls=CALLS):
    """A row for each call, of what two variants add to the bare one."""
    return [Row(f"{path}: {call}", beside, unit, added(results, ours, CALLS.index(call)),
                added(results, theirs, CALLS.index(call)), target) for call in calls]


def table(rows):
    lines = [("Path", "Beside", "Unit", "verbstat", "Peer", "Ratio", "Range", "Target"),
             *(row.cells() for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines)
