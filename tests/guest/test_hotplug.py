"""Devices and drivers that come, go and are renamed during a run."""

import subprocess

import pytest

from support import vsdev
from support.network import QUICK_START
from support.process import wait_until

pytest_plugins = ["support.vsdev"]

GATE = ["sh", "-c", "echo ready; cat"]


def shell(line):
    subprocess.run(line, shell=True, check=True)


def await_two_intervals(run):
    """The second began after whatever was done before this call."""
    run.await_report("interval", after=len(run.reports()) + 1)


def unloads():
    return subprocess.run(["rmmod", "vsdev"], stderr=subprocess.DEVNULL).returncode == 0


@pytest.mark.parametrize("attach", ["fentry", "kprobe"])
def test_a_driver_comes_and_goes_twice(launch, driver, attach):
    vsdev.unload()
    run = launch.stat("-a", "-I", 300, "--attach", attach, command=GATE)
    run.expect("ready")
    for name, sends in (("vs0", 100), ("vs1", 23)):
        with vsdev.add(name) as device:
            await_two_intervals(run)
            device.consume(sends=sends)
            # Its driver is probed by now, so one that is gone again at once loses nothing.
            with vsdev.add(f"brief_{name}") as brief:
                brief.consume(sends=7)
            await_two_intervals(run)
        wait_until(unloads, "the driver's probes to come off")
    report = run.finish().total()
    assert report.by("send_wrs", "device") == {"vs0": 100, "vs1": 23, "brief_vs0": 7, "brief_vs1": 7}
    assert report.lost == {"unprobed_devices": 2}
    assert report.by("live", "device").keys() == {"rxe0"}


@pytest.fixture
def second_link():
    shell("ip link add d1 type dummy && ip address add 198.51.100.1/24 dev d1 && ip link set d1 up")
    yield
    shell("ip link del d1")


def test_a_device_is_added_renamed_and_deleted(launch, folder, second_link):
    use = "ibv_rc_pingpong -d $device -g 1 -n 50 -s 64"
    script = f"""
        echo ready
        while read -r device; do
            {use} >/dev/null & until {use} 127.0.0.1 >/dev/null 2>&1; do :; done; wait
            echo used $device
        done"""
    run = launch.stat("-a", "-I", 300, *QUICK_START, command=["sh", "-c", script])
    run.expect("ready")
    shell("rdma link add rxe1 type rxe netdev d1")
    run.tell("rxe1")
    run.expect("used rxe1")
    await_two_intervals(run)
    shell("rdma dev set rxe1 name fabric")
    run.tell("fabric")
    run.expect("used fabric")
    await_two_intervals(run)
    port_sends = int(open("/sys/class/infiniband/fabric/ports/1/hw_counters/rdma_sends").read())
    shell("rdma link del fabric")
    await_two_intervals(run)
    *intervals, total = run.finish().reports()

    assert port_sends == 200
    assert total.by("send_wrs", "device", "origin") == {("fabric", "user"): 200}
    assert total.by("hw", "device", counter="rdma_sends") == {"fabric": 200}
    for name in ("rxe1", "fabric"):
        assert sum(report.sum("send_wrs", device=name) for report in intervals) == 100
    assert total.by("created", "object", origin="user") == total.by("destroyed", "object", origin="user")
    assert [total.sum(life, object="qp", origin="kernel") for life in ("created", "destroyed")] == [1, 1]
    assert total.by("live", "device").keys() == {"rxe0"}
    assert any("rxe1 was renamed fabric" in note for note in total.health["notes"])
    assert total.lost == {}
