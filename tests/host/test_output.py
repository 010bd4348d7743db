"""Where reports go, and what they look like."""

import contextlib
import os
import re
import socket
from datetime import datetime, timezone

import pytest

from support.paths import WORKLOADS, workload
from support.series import Report

ESCAPE = "\x1b"
HOSTILE_NAME = b'a\x1b[2J"\\\n\xff\xc2\x9b{}%s'
RANK_VARIABLES = ("OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "SLURM_PROCID")


def test_json_report(launch):
    command = workload("write_loop", 3)
    earliest = datetime.now(timezone.utc).replace(microsecond=0)
    run = launch.table("--format", "json", command=command, env=dict.fromkeys(RANK_VARIABLES)).finish()
    assert "finished\n" in run.stderr, "the command's output makes way for the report"
    report = run.total()
    assert (report.json["host"], report.json["rank"]) == (socket.gethostname(), None)
    assert report.json["command"] == list(map(str, command))
    assert report.json["elapsed_ns"] > 0
    assert report.json["errors"] == []
    start, end = (datetime.strptime(report.json[key], "%Y-%m-%dT%H:%M:%S.%f%z") for key in ("start", "time"))
    assert earliest <= start <= end <= datetime.now(timezone.utc)
    assert report.select("send_wrs") == [{"name": "send_wrs", "kind": "counter", "value": 3, "labels": {
        "device": "mlx5_0", "origin": "user", "opcode": "rdma_write"}}]
    sizes, = report.select("send_size")
    assert (sizes["buckets"], sizes["count"], sizes["sum"], sizes["sampled"]) == ([[64, 3]], 3, 192, False)


@pytest.mark.parametrize("by, added", [
    ("process", {"pid", "comm"}), ("thread", {"pid", "comm", "tid"}), ("cpu", {"cpu"}),
    ("process,thread,cpu", {"pid", "comm", "tid", "cpu"})])
def test_by_adds_labels(launch, by, added):
    run = launch.stat("--by", by, command=workload("write_loop"))
    pid = run.expect(r"ready (\d+)")[1]
    run.tell(1)
    entry, = run.finish().total().select("send_wrs")
    values = {"pid": pid, "tid": pid, "comm": "write_loop", "cpu": "unknown"}
    assert entry["labels"] == {"device": "mlx5_0", "origin": "user", "opcode": "rdma_write",
                               **{key: values[key] for key in added}}


@pytest.mark.parametrize("variable", ["OMPI_COMM_WORLD_RANK", "SLURM_PROCID"])
def test_output_file_name_is_expanded(launch, folder, variable):
    run = launch.stat("-o", folder / "%h.%p.%r.json", command=workload("write_loop", 4),
                      env=dict.fromkeys(RANK_VARIABLES) | {variable: 13}).finish()
    report = Report((folder / f"{socket.gethostname()}.{run.pid}.13.json").read_text())
    assert (report.sum("send_wrs"), str(report.json["rank"])) == (4, "13")
    assert "send_wrs" not in run.stdout + run.stderr


def test_report_that_cannot_be_written_is_a_failure(launch):
    assert "/dev/full" in launch.stat("-o", "/dev/full", command=["true"]).finish(125).stderr


def test_table_leaves_the_commands_output_clean(launch):
    run = launch.table(command=workload("write_loop", 777)).finish()
    assert run.stdout == "finished\n"
    assert re.search(r"rdma_write\b.*\b777\b|\b777\b.*rdma_write", run.stderr)
    assert "post_recv" not in run.stderr, "no rows of zeros"


def test_table_puts_failures_first(launch):
    table = launch.table(command=workload("random_verbs")).finish().stderr
    assert max(table.index("EINVAL"), table.index("wr_flush_err")) < table.index("rdma_read")
    assert ESCAPE not in table


def test_table_says_what_was_lost(launch):
    assert re.search("unreached|incomplete", launch.table(command=workload("static_program")).finish().stderr,
                     re.IGNORECASE)


def test_table_has_colour_on_a_terminal(launch):
    ours, theirs = os.openpty()
    launch.table(command=workload("failures", "bad_rkey"), stdout=theirs, stderr=theirs)
    os.close(theirs)
    shown = b""
    # A terminal's end of file is EIO.
    with open(ours, "rb", buffering=0) as terminal, contextlib.suppress(OSError):
        while chunk := terminal.read(4096):
            shown += chunk
    assert b"rem_access_err" in shown
    assert re.search(rb"\x1b\[[0-9;]+m", shown)


def test_hostile_process_name_stays_text(launch, folder):
    program = os.fsencode(folder) + b"/" + HOSTILE_NAME
    os.symlink(WORKLOADS / "write_loop", program)

    report = launch.stat("--by", "process", command=[program, 2]).finish().total()
    (name, count), = report.by("send_wrs", "comm").items()
    assert count == 2 and name.startswith("a") and name.endswith("{}%s")

    table = launch.table("--by", "process", command=[program, 2]).finish().stderr
    # Bytes that are not UTF-8 were read as surrogates, which are not printable either.
    assert [character for character in table if not character.isprintable() and character != "\n"] == []
    assert all("[2J" in line for line in table.split("\n") if "{}%s" in line), "the name broke a line"
    assert "{}%s" in table


def test_output_to_a_stream_keeps_what_is_in_it(launch):
    run = launch.table("-o", "/dev/stdout", command=["echo", "precious"]).finish()
    assert run.stdout.startswith("precious\n\nTotal of")
