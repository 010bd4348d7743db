"""Gbit/s sent and received in each interval, and the peak.

    verbstat record -I 1000 -o - -- ./app | verbstat script throughput.py -i -
"""

from __future__ import annotations

import math

rates = {"sent": 0.0, "received": 0.0}
peaks = dict(rates)


def add(direction: str, size: int, run: int) -> None:
    """`run` is 0 if the data path was not seen, which must not pass for an idle link."""
    rates[direction] += 8 * size / run if run else math.nan


def stat__send_bytes(cpu: int, thread: int, time: int, val: int, ena: int, run: int) -> None:
    add("sent", val, run)


def stat__recv_bytes(cpu: int, thread: int, time: int, val: int, ena: int, run: int) -> None:
    add("received", val, run)


def trace_begin() -> None:
    print(f"{'seconds':>10} {'sent':>10} {'received':>10}  Gbit/s")


def stat__interval(time: int) -> None:
    print(f"{time / 1e9:10.3f} {rates['sent']:10.3f} {rates['received']:10.3f}")
    for direction, rate in rates.items():
        peaks[direction] = max(peaks[direction], rate)
        rates[direction] = 0.0


def trace_end() -> None:
    print(f"{'peak':>10} {peaks['sent']:10.3f} {peaks['received']:10.3f}")
