"""`stat -p` on the real libmlx5 and libefa, through their own calls."""

import pytest

from support.attach import attach, await_probes, gated
from support.process import wait_until


def observed(launch, words):
    """Attaches before the device is opened, and lets the traffic start once the new queues are probed."""
    target = gated(launch, "vendor_calls", f"{words},gate_before,gate_after")
    observer = attach(launch, "-p", target.pid, "-I", 20)
    target.tell()
    wait_until(lambda: target.stdout.count("ready") == 2 or not target.running, "its queues")
    await_probes(observer)
    target.finish()
    return observer.finish().total()


def losses(report):
    """With no kernel to tell of them, a context's functions are always found late."""
    return {cause: count for cause, count in report.lost.items() if cause != "probe_gaps"}


def assert_requests(report, nic):
    counts = nic.counts()
    assert counts.send_wrs
    assert (report.by("send_wrs", "opcode"), report.by("send_bytes", "opcode"), report.sum("recv_wrs"),
            report.by("completions", "status")) == (
        counts.send_wrs, counts.send_bytes, counts.recv_wrs, counts.completions)


@pytest.mark.parametrize("words", ["dvqp,raw", "dci,memcpy", "mrlist,interleaved,configure,memcpy"])
def test_builders_of_mlx5(launch, mlx5, words):
    report = observed(launch, words)
    mlx5.assert_counted(report)
    assert report.sum("calls", verb="create_qp") == 2


def test_objects_of_mlx5(launch, mlx5):
    report = observed(launch, "dvopen,dvqp,dvcq,flow,dm,peek")
    assert_requests(report, mlx5)
    expected = {"open_device": 1, "create_cq": 1, "create_qp": 2, "create_flow": 1, "alloc_dm": 1}
    assert report.by("calls", "verb", verb=tuple(expected)) == expected
    assert losses(report) == {}


@pytest.mark.parametrize("words", ["efaqp,efacq", "efadriver"])
def test_objects_of_efa(launch, efa, words):
    report = observed(launch, words)
    assert_requests(report, efa)
    assert report.by("calls", "verb", verb=("create_cq", "create_qp")) == {"create_cq": 1, "create_qp": 2}
    assert losses(report) == {}


@pytest.mark.parametrize("words, lost", [
    ("mkey", {"devx_objects"}), ("takecq", {"direct_queues"}), ("devx", {"devx_objects", "direct_queues"})])
def test_what_is_out_of_sight_is_declared(launch, mlx5, words, lost):
    report = observed(launch, words)
    assert set(losses(report)) == lost
    assert ("send_wrs" in report.unobserved) is ("direct_queues" in lost)


@pytest.mark.parametrize("word, status, lost", [("devx", 4, {"direct_queues": 1}), ("plain", 0, {})])
def test_older_queues_are_declared_unless_verbs_are_seen(launch, mlx5, word, status, lost):
    target = gated(launch, "vendor_calls", f"{word},gate_after")
    observer = attach(launch, "-p", target.pid, "--strict")
    target.finish()
    assert observer.finish(status).total().lost == lost
