"""One `verbstat serve` that runs through the whole soak: its counts must keep up, and its size stay flat."""

import contextlib
import os
import re
import time
from collections import Counter
from pathlib import Path

from support.process import wait_until
from support.prometheus import Exporter, Page

# The allocator keeps some of what the busiest round needed.
HEADROOM_KIB = 16 << 10
# Whatever else is lost, objects are counted.
OBJECT_LOSSES = ("cells_full", "objects_full", "frames_full", "missed_probes", "missed_returns")


class Sentinel:
    def __init__(self, launch):
        began = time.monotonic()
        self._exporter = Exporter(launch, "--by", "process", "--expire", 0)
        self.start_seconds = time.monotonic() - began
        self.process = self._exporter.process
        self.pid = self.process.pid
        self._stranded = 0
        self._page = self._scrape()
        assert self._page.sum("source", source="kernel", state="on") == 1, self.process.stderr
        self._memory, self._descriptors = self._heap_kib(), self._count_descriptors()

    def resume(self):
        self._page = self._scrape()
        self._stranded = self._page.sum("live", origin="user")
        self._memory, self._descriptors = self._heap_kib(), self._count_descriptors()

    def check(self, qps_made):
        """After a round whose processes have all ended. Returns what its line should show."""
        earlier, self._page = self._page, self._scrape()
        page = self._page
        for name in ("created", "destroyed", "send_wrs", "lost"):
            assert page.sum(name) >= earlier.sum(name), f"serve's {name} fell"
        lost = Counter(page.by("lost", "cause")) - Counter(earlier.by("lost", "cause"))
        made = page.sum("created", object="qp", origin="user") - earlier.sum("created", object="qp",
                                                                             origin="user")
        assert made == qps_made or (made < qps_made and set(lost) & set(OBJECT_LOSSES))
        # An object whose end was lost stays live for good.
        if set(lost) & set(OBJECT_LOSSES):
            self._stranded = page.sum("live", origin="user")
        # The kernel may close a dead process's files a moment after its parent has heard of the end.
        wait_until(lambda: page.sum("live", origin="user") <= self._stranded
                   or self._scrape().sum("live", origin="user") <= self._stranded, "objects to go", 60)

        # A driver that is loaded again gets programs of its own.
        most = self._descriptors + Counter(bpf=self._descriptors["bpf"])
        with contextlib.suppress(AssertionError):
            wait_until(lambda: self._count_descriptors() <= most, "serve to close descriptors", 60)
        descriptors, memory = self._count_descriptors(), self._heap_kib()
        assert descriptors <= most
        assert memory <= self._memory + HEADROOM_KIB
        remark = f"serve {memory / 1024:.1f} MiB, {descriptors.total()} descriptors"
        return [remark + (f", declared {','.join(sorted(lost))}" if lost else "")]

    def _scrape(self):
        assert self.process.running, self.process.stderr
        response = self._exporter.get("/metrics?by=none")
        assert response.status == 200, response.body
        # An emulated guest takes long to parse a whole page.
        return Page("".join(re.findall(r"^verbstat_(?:created|destroyed|live|send_wrs|lost|source)[_{].*\n",
                                       response.body, re.MULTILINE)))

    def _heap_kib(self):
        return int(re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{self.pid}/status").read_text())[1])

    def _count_descriptors(self):
        kinds = Counter()
        for path in Path(f"/proc/{self.pid}/fd").iterdir():
            with contextlib.suppress(FileNotFoundError):
                kinds["bpf" if re.search("bpf|btf|perf_event", os.readlink(path)) else "other"] += 1
        return kinds
