"""Many short processes at once, with verbstat running or stopped."""

import os
import signal

import pytest

from support.attach import attach, needs_uprobes
from support.paths import workload
from support.pipes import await_blocked_output, full_pipe
from support.prometheus import PRELOADED, Exporter, Page

# A thousand processes start far faster on it.
pytestmark = pytest.mark.usefixtures("fake")

# A stopped listener's backlog, and the one more that the kernel allows.
ROOM = 401
# Root is exempt from the limit on descriptors in flight.
ORDINARY = (*(("setpriv", "--bounding-set=-all") if os.geteuid() == 0 else ()), "prlimit", "--nofile=1024")


def release(job):
    job.expect(r"ready \d+")
    job.tell()
    assert job.expect("done, and (.*) pass descriptors")[1] == "can"


def expected(count, is_stopped):
    counted = min(count, ROOM) if is_stopped else count
    return counted, count - counted


@pytest.mark.parametrize("way, count, is_stopped", [
    ("burst", 384, True), ("serial", 1100, True)])
def test_under_serve(launch, way, count, is_stopped):
    exporter = Exporter(launch)
    if is_stopped:
        exporter.process.signal(signal.SIGSTOP)
        os.waitid(os.P_PID, exporter.process.pid, os.WSTOPPED)
    release(launch.command(*ORDINARY, *workload("offspring", way, count), env=PRELOADED))
    exporter.process.signal(signal.SIGCONT)
    page = exporter.scrape()
    assert (page.sum("calls", verb="alloc_pd"), page.sum("lost")) == expected(count, is_stopped)


def test_under_a_serve_that_is_busy_elsewhere(launch):
    reader, writer = full_pipe()
    server = launch.table("-o", "-", subcommand="serve", stdout=writer)
    os.close(writer)
    await_blocked_output(server)
    release(launch.command(*ORDINARY, *workload("offspring", "burst", 1000), env=PRELOADED))
    server.signal(signal.SIGTERM)
    with open(reader) as output:
        # That sample ends each page.
        page = Page(output.read().split("verbstat_build_info{")[-2].partition("\n")[2])
    assert (page.sum("calls", verb="alloc_pd"), page.sum("lost")) == (1000, 0)


@pytest.mark.parametrize("count, is_stopped", [(1000, False), (1100, True)])
def test_launched(launch, count, is_stopped):
    run = launch.stat(command=[*ORDINARY, *workload("offspring", "burst", count)])
    run.expect(r"ready \d+")
    if is_stopped:
        run.signal(signal.SIGSTOP)
        os.waitid(os.P_PID, run.pid, os.WSTOPPED)
    release(run)
    run.signal(signal.SIGCONT)
    total = run.finish().total()
    assert (total.sum("calls", verb="alloc_pd"), sum(total.lost.values())) == expected(count, is_stopped)


def test_senders_that_cannot_reach_the_overflow_socket_are_declared(launch):
    exporter = Exporter(launch)
    exporter.process.signal(signal.SIGSTOP)
    os.waitid(os.P_PID, exporter.process.pid, os.WSTOPPED)
    release(launch.command("unshare", "--map-root-user", "--net", *workload("offspring", "serial", 450),
                           env=PRELOADED))
    exporter.process.signal(signal.SIGCONT)
    page = exporter.scrape()
    assert (page.sum("calls", verb="alloc_pd"), page.sum("lost")) == (ROOM, 1)


@needs_uprobes
def test_attached(launch):
    job = launch.command(*workload("offspring", "burst", 1000), env=PRELOADED)
    job.expect(r"ready \d+")
    observer = attach(launch, "-p", job.pid)
    release(job)
    total = observer.finish().total()
    assert (total.sum("calls", verb="alloc_pd"), total.lost) == (1000, {})
