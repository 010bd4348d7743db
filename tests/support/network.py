"""A guest's RDMA device as others see it, and client-server pairs that run on it."""

import json
import shlex
import subprocess
from pathlib import Path

from support.process import wait_until

ADDRESS = "192.0.2.1"
SEND_OPCODES = ("send", "send_with_imm", "send_with_inv")
_COUNTERS = Path("/sys/class/infiniband/rxe0/ports/1/hw_counters")


def port_sends():
    """How many SENDs the port has completed; no other opcode moves this counter."""
    (_COUNTERS / "lifespan").write_text("0")
    return int((_COUNTERS / "rdma_sends").read_text())


def resources():
    """How many objects of each kind iproute2 sees."""
    summary, = json.loads(subprocess.check_output(["rdma", "-j", "resource", "show"]))
    return summary


def tcp_listener(port):
    def listening():
        rows = [line.split() for table in ("tcp", "tcp6")
                for line in Path("/proc/net", table).read_text().splitlines()]
        return any(row[1].endswith(f":{port:04X}") and row[3] == "0A" for row in rows)

    return listening


def cm_listener():
    return b"LISTEN" in subprocess.check_output(["rdma", "resource", "show", "cm_id"])


def run_pair(launch, listening, server, client=None, options=(), env=None):
    """Runs both under one verbstat. Returns the total by process, and the server's and client's PIDs."""
    client = client or [*server, ADDRESS]
    script = f"""
        {shlex.join(server)} & server=$!
        read -r go
        {shlex.join(client)} & client=$!
        wait $client && wait $server && printf '\\npids %s %s\\n' $server $client"""
    run = launch.stat("--by", "process", *options, command=["sh", "-c", script], env=env)
    wait_until(lambda: listening() or not run.running, "the server to listen")
    assert run.running, run.stderr
    run.tell()
    server_pid, client_pid = run.finish().expect(r"pids (\d+) (\d+)").groups()
    return run.total(), server_pid, client_pid
