"""Jobs that have nothing but the preload library, and what users can and cannot do to each other."""

import os
import socket
import sys
from pathlib import Path

import pytest

from support.paths import workload
from support.prometheus import PRELOADED, Exporter

NOBODY = 65534
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="it takes root to be two users, or to search /proc")


def sockets():
    return list(Path(os.environ["VERBSTAT_RUN_DIR"]).iterdir())


def writes(exporter, **labels):
    return exporter.scrape().sum("send_wrs", **labels)


def test_hundreds_of_short_jobs_reach_two_collectors(launch):
    collectors = [Exporter(launch), Exporter(launch)]
    script = 'seq 300 | xargs -P 16 -n 1 "$0"'
    launch.command("sh", "-c", script, *workload("write_loop"), env=PRELOADED).finish()
    for page in (collector.scrape() for collector in collectors):
        assert page.sum("send_wrs") == sum(range(301))
        assert page.sum("lost") == page.sum("live") == 0


@needs_root
def test_an_earlier_job_counts_from_the_collectors_start(launch):
    job = launch.command(*workload("write_loop"), env=PRELOADED)
    job.tell(1000)
    job.expect("round 1")
    exporter = Exporter(launch)
    job.tell(7)
    job.expect("round 2")
    assert (writes(exporter), exporter.scrape().sum("live", object="qp")) == (7, 2)


def test_a_killed_collector_harms_no_job_and_is_cleared_away(launch):
    killed = Exporter(launch)
    killed.process.signal(9)
    killed.process.wait()
    launch.command(*workload("write_loop", 1), env=PRELOADED).finish()
    stale, = sockets()
    exporter = Exporter(launch)
    assert stale not in sockets()
    exporter.process.signal(15)
    assert (exporter.process.wait(), sockets()) == (0, [])


@pytest.mark.parametrize("case, kept, lost", [
    ("shrinking", 0, 1), ("garbage", 5, 1), ("falling", 5, 0), ("negative", 5, 1)])
def test_a_forged_segment_spoils_no_other_count(launch, case, kept, lost):
    exporter = Exporter(launch)
    forger = launch.command(sys.executable, Path(__file__).parents[1] / "support/forger.py", case)
    forger.expect("sent")
    assert writes(exporter) == kept
    forger.tell()
    forger.expect("changed")
    launch.command(*workload("write_loop", 3), env=PRELOADED).finish()
    page = exporter.scrape()
    assert page.sum("send_wrs") == kept + 3
    assert page.sum("lost", cause="unreadable_segments") == lost


@needs_root
@pytest.mark.parametrize("mode, owner, is_told", [
    (0o777, 0, False), (0o777, NOBODY, False), (0o755, NOBODY, True)])
def test_another_user_is_told_only_in_a_folder_of_their_own(launch, folder, mode, owner, is_told):
    meeting = folder / "run"
    meeting.mkdir()
    meeting.chmod(mode)
    os.chown(meeting, owner, owner)
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.bind(str(meeting / "collector-other"))
        os.seteuid(NOBODY)
        try:
            listener.listen()
        finally:
            os.seteuid(0)
        launch.command(*workload("write_loop", 1), env=PRELOADED | {"VERBSTAT_RUN_DIR": meeting}).finish()
        with listener.accept()[0] as connection:
            _, descriptors, _, _ = socket.recv_fds(connection, 64, 1)
    for descriptor in descriptors:
        os.close(descriptor)
    assert bool(descriptors) == is_told


@needs_root
def test_a_second_collector_does_not_take_the_first_for_the_job(launch):
    Exporter(launch)
    job = launch.command(*workload("write_loop"), env=PRELOADED)
    job.tell(1000)
    job.expect("round 1")
    second = Exporter(launch, "--by", "process")
    job.tell(7)
    job.expect("round 2")
    assert second.scrape().by("send_wrs", "pid") == {str(job.pid): 7}


@pytest.mark.parametrize("are_real", [True, False])
def test_only_made_up_devices_share_a_limit_on_kinds_of_count(launch, folder, are_real):
    for number in range(1, 65) if are_real else ():
        (folder / f"sys/class/infiniband/vf{number}/ports/1").mkdir(parents=True)
    exporter = Exporter(launch)
    forger = launch.command(sys.executable, Path(__file__).parents[1] / "support/forger.py", "spread")
    forger.expect("sent")
    forger.tell()
    forger.expect("changed")
    page = exporter.scrape()
    assert (page.sum("failures"), page.sum("lost")) == ((64 * 93, 0) if are_real else (0, 1))
