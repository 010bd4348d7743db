"""--format csv, and how both machine formats behave in a pipe."""

import csv
import io
import json
import os

import pytest

from support.paths import VERBSTAT, workload
from support.process import wait_until

CSV = ("--format", "csv")
RENAMED_LABELS = {"qp_type": "type"}


def rows_of(text):
    header, *rows = csv.reader(io.StringIO(text, newline=""), strict=True)
    assert len(set(header)) == len(header)
    assert text.split("\r\n")[-1] == "" and text.count("\r\n") == text.count("\n") == 1 + len(rows)
    return [dict(zip(header, row, strict=True)) for row in rows]


def select(rows, **fields):
    return [row for row in rows if all(row[column] == value for column, value in fields.items())]


def labels_of(row):
    columns = list(row)
    named = columns[columns.index("device"):columns.index("labels")]
    return {RENAMED_LABELS.get(column, column): row[column] for column in named if row[column]} | json.loads(
        row["labels"] or "{}")


def as_json(field):
    return json.loads(field or "null")


def test_holds_what_json_does(launch, folder):
    launch.table("-o", folder / "data", "-I", 10, "--by", "process", "-e", "page-faults",
                 "-M", "none = 1 / 0", "-M", "third = -calls / 3", subcommand="record",
                 command=["sh", "-c", 'sleep 0.03; "$@"', "sh", *workload("failures", "bad_rkey")]).finish()
    reports = launch.command(VERBSTAT, "report", "-i", folder / "data", "-j").finish().reports()
    rows = rows_of(launch.command(VERBSTAT, "report", "-i", folder / "data", *CSV).finish().stdout)
    assert reports[-1].json["errors"] and {"pid", "comm"} <= set(rows[0])

    starts = [number for number, row in enumerate(rows) if row["kind"] == "span"]
    for report, start, end in zip(reports, starts, [*starts[1:], None], strict=True):
        own = rows[start:end]
        assert own == select(own, **{key: str(report.json[key]) for key in ("type", "time", "elapsed_ns")})
        for entry, row in zip(report.entries, own[1:]):
            assert (row["name"], row["kind"]) == (entry["name"], entry["kind"])
            assert labels_of(row) == entry["labels"]
            for key in ("value", "count", "sum", "buckets", "raw", "enabled_ns", "running_ns"):
                assert as_json(row[key]) == entry.get(key), (key, row)
            assert (row["estimate"] == "sampled") == entry.get("sampled", False)
        errors = [(row["name"], int(row["value"]), labels_of(row), as_json(row["details"]) or {}, row["text"])
                  for row in select(own, kind="error")]
        assert errors == [tuple(error[key] for key in ("what", "count", "labels", "details", "hint"))
                          for error in report.json["errors"]]


def test_gaps_do_not_look_complete(launch):
    rows = rows_of(launch.table(*CSV, command=workload("static_program")).finish().stdout)
    assert select(rows, kind="lost", name="unreached_processes", value="1")
    assert rows == select(rows, complete="false")

    run = launch.table(*CSV, command=workload("random_verbs", "--no-lengths"))
    rows = rows_of(run.finish().stdout)
    gaps = select(rows, name="recv_bytes")
    assert gaps and gaps == select(gaps, kind="unobserved", value="", complete="false")
    assert select(rows, name="calls", verb="open_device", value="1", complete="true")


@pytest.mark.parametrize("name, shown", [
    (b'a,"b"\r\n\x1b[2J\xff', r'a,"b"\x0d\x0a\x1b[2J\xff'), (b"=1+1", "'=1+1"), (b"+A1", "'+A1"),
    (b"-1+A1", "'-1+A1"), (b" @SUM(A1)", "' @SUM(A1)"), (b"-12", "-12")])
def test_outside_text_stays_text(launch, folder, name, shown):
    program = os.fsencode(folder) + b"/" + name
    os.symlink(workload("write_loop")[0], program)
    rows = rows_of(launch.table(*CSV, "--by", "process", command=[program, 1]).finish().stdout)
    assert [row["comm"] for row in select(rows, name="send_wrs")] == [shown]


@pytest.mark.parametrize("form", ["json", "csv"])
class TestInAPipe:
    def test_head_ends_it_quietly(self, launch, form):
        target = launch.command(*workload("write_loop"))
        target.expect(r"ready \d+")
        run = launch.command("env", "--default-signal", "bash", "-o", "pipefail", "-c",
                             '"$0" stat -I 10 --format "$1" -p "$2" | head -1', VERBSTAT, form, target.pid)
        run.finish()
        assert (run.stdout.count("\n"), run.stderr) == (1, "")

    def test_each_interval_is_flushed(self, launch, form):
        """A buffer would fill up in the middle of a line."""
        run = launch.command("sh", "-c", '"$0" stat -I 200 --format "$1" -- cat | cat', VERBSTAT, form)
        first = wait_until(lambda: run.stdout, "an interval")
        assert first.endswith("\n") and "interval" in first and "total" not in first
        run.finish()
