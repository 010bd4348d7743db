"""Unmodified programs whose true counts follow from their arguments."""

import pytest

from support.network import ADDRESS, SEND_OPCODES, cm_listener, port_sends, run_pair, tcp_listener

PERFTEST = ["-d", "rxe0", "-x", "1", "-F", "-n", "1000"]
PINGPONG = ["-d", "rxe0", "-g", "1", "-s", "64"]


def run(launch, *command):
    before = port_sends()
    report, server, client = run_pair(launch, tcp_listener(18515), command)
    assert report.lost == {}
    assert (report.sources["kernel"], report.sources["preload"]) == ("on", "on")
    assert report.by("created", "pid", "object") == report.by("destroyed", "pid", "object")
    return report, server, client, port_sends() - before


def test_write_bw(launch):
    report, _, client, _ = run(launch, "ib_write_bw", *PERFTEST, "-s", "64")
    assert report.by("calls", "pid", "api", verb="post_send") == {(client, None): 1000}
    assert report.by("send_wrs", "pid", "comm", "opcode") == {(client, "ib_write_bw", "rdma_write"): 1000}
    assert report.histograms("send_size") == {(): {64: 1000, "sum": 64000}}
    # One request in a hundred is signalled.
    assert report.by("completions", "pid", "status", "opcode") == {(client, "success", "rdma_write"): 10}


def test_send_bw_in_chains(launch):
    report, server, client, sends = run(launch, "ib_send_bw", *PERFTEST, "-s", "64", "-l", "10", "-Q", "1")
    assert report.by("calls", "pid", verb="post_send") == {client: 100}
    assert report.by("send_wrs", "pid", "opcode") == {(client, "send"): 1000}
    assert report.by("calls", "pid", verb="post_recv") == report.by("recv_wrs", "pid") == {server: 1000}
    assert report.by("completions", "pid", "opcode") == {(client, "send"): 1000, (server, "recv"): 1000}
    assert (report.sum("send_bytes"), report.sum("recv_bytes"), sends) == (64000, 64000, 1000)


@pytest.mark.parametrize("command, opcode, size", [
    (["ib_read_bw", "-s", "64"], "rdma_read", 64), (["ib_atomic_bw"], "atomic_fetch_and_add", 8)],
    ids=["read", "atomic"])
def test_one_sided_bw(launch, command, opcode, size):
    report, _, client, _ = run(launch, *command, *PERFTEST)
    assert report.by("send_wrs", "pid", "opcode") == {(client, opcode): 1000}
    assert report.by("send_bytes", "opcode") == {opcode: 1000 * size}


@pytest.mark.parametrize("program", ["ibv_rc_pingpong", "ibv_uc_pingpong"])
def test_pingpong(launch, program):
    report, server, client, sends = run(launch, program, *PINGPONG, "-n", "1000", "-e")
    assert report.by("send_wrs", "pid", "opcode") == {(server, "send"): 1000, (client, "send"): 1000}
    assert report.by("completions", "status", "opcode") == {
        ("success", "send"): 2000, ("success", "recv"): 2000}
    assert (report.sum("recv_bytes"), sends) == (2000 * 64, 2000)


def test_pingpong_by_the_new_api(launch):
    report, server, client, sends = run(launch, "ibv_rc_pingpong", *PINGPONG, "-n", "200", "-N", "-e")
    for side in (server, client):
        assert report.by("calls", "api", verb="post_send", pid=side) == {"extended": 200}
        assert report.by("send_wrs", "opcode", pid=side) == {"send": 200}
        assert report.sum("calls", verb="post_recv", pid=side) == 500
    assert (report.sum("completions"), report.sum("send_bytes"), sends) == (800, 400 * 64, 400)


def test_ud_pingpong(launch):
    report, server, client, sends = run(launch, "ibv_ud_pingpong", *PINGPONG, "-n", "200")
    assert report.by("send_wrs", "pid", "opcode") == {(server, "send"): 200, (client, "send"): 200}
    assert report.by("created", "pid", object="ah") == {server: 1, client: 1}
    assert sends == 400


def test_srq_pingpong(launch):
    report, server, client, _ = run(launch, "ibv_srq_pingpong", *PINGPONG, "-n", "1000")
    assert report.by("calls", "pid", verb="post_srq_recv") == {server: 1468, client: 1468}
    assert report.by("recv_wrs", "pid") == {server: 1468, client: 1468}
    assert report.by("created", "object", pid=server) == {
        "ctx": 1, "pd": 1, "mr": 1, "cq": 1, "srq": 1, "qp": 16}


def test_rping(launch):
    before = port_sends()
    common = ["-a", ADDRESS, "-C", "100"]
    report, server, client = run_pair(launch, cm_listener, ["rping", "-s", *common], ["rping", "-c", *common],
                                      options=["-a"])
    assert report.by("send_wrs", "pid", "opcode", origin="user") == {
        (server, "send"): 200, (server, "rdma_read"): 100, (server, "rdma_write"): 100, (client, "send"): 200}
    # The connection manager makes an AH for each datagram, while rping is the running task.
    datagrams = port_sends() - before - 400
    assert report.by("created", "origin", object="ah") == {"kernel": datagrams}
    assert report.select("created", object="ah", pid=(server, client)) == []
    counted = report.sum("send_wrs", origin="kernel", opcode=SEND_OPCODES)
    assert counted == datagrams or (counted < datagrams and report.lost)
