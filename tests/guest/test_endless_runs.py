"""What `serve` keeps of processes and peers is bounded, and what it cannot tell apart is declared."""

import pytest

from support import hoard
from support.attach import gated
from support.paths import workload
from support.process import wait_until
from support.prometheus import PRELOADED, Exporter

# The tables are looked after every two seconds.
TWO_TURNS = 4


@pytest.fixture(scope="module")
def probing(launch_once):
    """The exporter, and processes that it found as it started."""
    parent, hoarder = gated(launch_once, "attach_cases", "short_children"), gated(launch_once, "hoarder")
    return Exporter(launch_once, "--data-path", "uprobe", "--expire", 0, "--max-objects", 40), parent, hoarder


def test_destinations_without_a_handle_give_their_room_back(probing):
    exporter, _, hoarder = probing
    for hosts in (range(10, 40), range(40, 70)):
        hoard.order(hoarder, *(f"{verb} {host} 1" for host in hosts for verb in ("ah", "drop")))
        done = exporter.scrape().sum("elapsed_seconds")
        if hosts.start == 10:
            wait_until(lambda: exporter.scrape().sum("elapsed_seconds") > done + TWO_TURNS, "a pruning")
    page = exporter.scrape()
    assert hoard.destinations(page, origin="user") == (0, 60, 60)
    assert page.sum("lost", cause="objects_full") == 0


def test_a_child_is_declared_and_then_forgotten(probing):
    exporter, parent, _ = probing
    parent.tell()
    parent.expect("done")
    gaps = wait_until(lambda: exporter.scrape().sum("lost", cause="probe_gaps"), "the child to be declared")
    parent.finish()
    wait_until(lambda: not exporter.scrape().sum("unobserved", series="calls"), "the child to be forgotten")
    assert exporter.scrape().sum("lost", cause="probe_gaps") >= gaps


def test_a_pid_that_is_used_again_is_declared(launch):
    exporter = Exporter(launch)
    first = launch.command(*workload("hoarder"), env=PRELOADED).finish()
    before = exporter.scrape().sum("unobserved", series="send_wrs")
    first.close()
    hoard.take_over(launch, first.pid).expect(r"ready \d+")
    assert exporter.scrape().sum("unobserved", series="send_wrs") == before + 1
