"""Running targets, where one of them or the kernel source is missing."""

import os

from support.attach import attach, gated, needs_uprobes, pids
from support.paths import workload
from support.prometheus import PRELOADED

# With no capability, verbstat cannot load a probe.
UNPRIVILEGED = ("setpriv", "--bounding-set=-all") if os.geteuid() == 0 else ()


def gaps(total, series):
    return [gap["labels"] for gap in total.health["unobserved"] if gap["series"] == series]


@needs_uprobes
def test_a_target_that_has_ended_leaves_the_others(launch):
    ended, running = launch.command("true").finish(), gated(launch, "write_loop", env=PRELOADED)
    observer = attach(launch, "-p", pids(ended, running))
    running.tell(6)
    running.expect("round 1")
    total = observer.finish().total()
    assert total.sum("send_wrs") == 6
    assert any(f"no running process {ended.pid}," in note for note in total.health["notes"])


def test_machine_wide_counts_jobs_with_the_library(launch):
    observer = attach(launch, "-a", "--strict", prefix=UNPRIVILEGED)
    launch.command(*workload("write_loop", 8), env=PRELOADED).finish()
    total = observer.finish(4).total()
    assert (total.sum("send_wrs"), total.sources["kernel"]) == (8, "unavailable")
    assert total.lost == {"missing_sources": 1}
    assert gaps(total, "send_wrs") == [{"origin": "kernel"}, {"origin": "user", "pid": "other"}]


def test_attaching_reads_the_library_and_declares_the_rest(launch):
    script = 'echo ready; read -r go; "$0"; :'
    parent = launch.command(*UNPRIVILEGED, "sh", "-c", script, *workload("write_loop"), env=PRELOADED)
    parent.expect("ready")
    plain = gated(launch, "write_loop", prefix=UNPRIVILEGED)
    observer = attach(launch, "-p", pids(parent, plain), "--data-path", "preload", prefix=UNPRIVILEGED)
    stranger = gated(launch, "write_loop", env=PRELOADED)
    parent.tell()
    for job, count in ((parent, 5), (stranger, 100)):
        job.tell(count)
        job.expect("round 1")
    total = observer.finish().total()
    assert (total.sum("send_wrs"), total.lost) == (5, {"unreached_processes": 1})
    assert {"pid": str(plain.pid)} in gaps(total, "send_wrs")
