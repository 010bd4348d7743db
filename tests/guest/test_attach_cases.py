"""`stat -p` on habits that only the kernel's facts, or a real provider, can show. One run serves all."""

import pytest

from support.attach import attach, gated, pids


@pytest.fixture(scope="module")
def scene(launch_once):
    targets = {case: gated(launch_once, "attach_cases", case)
               for case in ("reset", "signals_all", "shared_receives")}
    observer = attach(launch_once, "-p", pids(*targets.values()), "--by", "process,qp")
    for target in targets.values():
        target.tell()
    targets["shared_receives"].expect("made")
    targets["shared_receives"].tell()
    for target in targets.values():
        target.expect("done")
    total = observer.finish().total()
    assert total.lost == {}
    return {case: (target, total.only(pid=target.pid)) for case, target in targets.items()}


def test_a_reset_forgets_the_timed_request(scene):
    target, series = scene["reset"]
    timed = series.one("completion_ns")
    assert timed["labels"]["opcode"] == "rdma_write"
    assert timed["sum"] <= int(target.expect(r"took (\d+)")[1])


def test_a_qp_that_signals_all_is_sampled_like_any_other(scene):
    # Both make 200 writes, and a request's place in its queue decides whether it is timed.
    assert scene["signals_all"][1].sum("completion_ns") == scene["reset"][1].sum("completion_ns") > 0


def test_a_peer_on_roce_has_a_gid_and_no_lid(scene):
    assert scene["signals_all"][1].by("qps", "peer_gid", "peer_lid") == {("::ffff:192.0.2.1", None): 3}


def test_a_shared_receive_queue_has_outstanding_requests(scene):
    assert scene["shared_receives"][1].sum("outstanding") == 50
