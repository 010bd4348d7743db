"""When each verb or function took longer than a limit, in microseconds. Data-path verbs' times are a sample.

    verbstat script slow_calls.py -i FILE -- 500
"""

from __future__ import annotations

import sys
from typing import Any

LIMIT_NS = 1000 * float(sys.argv[1] if len(sys.argv) > 1 else 1000)


def stat__call_ns(cpu: int, thread: int, time: int, val: int, ena: int, run: int,
                  series: dict[str, Any]) -> None:
    # A bucket's lower edge is at least four fifths of its upper one, so these calls were surely slow.
    slow = {edge: count for edge, count in series["buckets"] if 0.8 * edge >= LIMIT_NS}
    if slow:
        name = series["labels"].get("verb") or series["labels"]["function"]
        print(f"{time / 1e9:10.3f} s  {name!r}: {sum(slow.values())} of {series['count']} calls, "
              f"up to {max(slow) / 1000:.0f} us")
