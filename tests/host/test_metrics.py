"""-M, --metrics and --fail-if, on the NIC model and software events."""

import json
import re
from pathlib import Path

import pytest

from support.paths import workload

WRITES = workload("write_loop", 100)
EXAMPLE = Path(__file__).resolve().parents[2] / "examples/metrics/health.metrics"


def value(report, name, **labels):
    return report.one(name, **labels)["value"]


def test_built_in_and_own_metrics(launch):
    total = launch.stat("-M", "traffic,leaked_objects", "-M", "twice = 2 * bytes_per_post; unit = B",
                        "-M", "none = send_wrs / recv_wrs", command=WRITES).finish().total()
    assert [value(total, name) for name in ("bytes_per_post", "twice", "none", "leaked_objects")] == \
        [64, 128, None, 0]
    assert value(total, "send_throughput") == pytest.approx(6400e9 / total.json["elapsed_ns"])
    assert total.one("twice")["unit"] == "B"


def test_the_events_of_a_metric_are_opened(launch):
    total = launch.stat("-M", "m = page-faults / send_wrs", command=WRITES).finish().total()
    assert value(total, "m") == total.sum("events", event="page-faults") / 100 > 0


def test_rows_follow_the_split(launch):
    script = f"{WRITES[0]} 3; {WRITES[0]} 5"
    total = launch.stat("--by", "process", "-M", "m = send_bytes / 64",
                        command=["sh", "-c", script]).finish().total()
    assert total.by("m", "pid") == total.by("send_wrs", "pid") and len(total.select("m")) == 2


def test_the_example_in_a_table(launch):
    table = launch.table("--metrics", EXAMPLE, "-M", "none = 1 / 0", command=WRITES).finish().stderr
    for row in (r"message_size +64 +B", r"batch +1 +!", r"none +n/a", r"posts +100"):
        assert re.search(f"^  {row}$", table, re.MULTILINE), table
    assert table.count("message_size") == 1


def test_perfs_json(launch, folder):
    path = folder / "metrics.json"
    path.write_text(json.dumps([
        {"MetricName": "m", "MetricExpr": r"page\-faults / page\-faults / 4", "ScaleUnit": "100%",
         "MetricThreshold": "m > 0.2"},
        {"MetricName": "lacking", "MetricExpr": "NO_SUCH.EVENT / duration_time"}]))
    total = launch.stat("--metrics", path, command=["true"]).finish().total()
    assert [total.one("m")[key] for key in ("value", "unit", "past_threshold")] == [25, "%", True]
    assert value(total, "lacking") is None
    assert any("NO_SUCH.EVENT" in note for note in total.health["notes"])


@pytest.mark.parametrize("gate, status, said", [
    ("failures > 0", 0, ""), ("send_wrs >= 100", 3, "send_wrs = 100"), ("1 / recv_wrs > 1", 3, "null")])
def test_gates(launch, gate, status, said):
    run = launch.stat("--fail-if", gate, command=WRITES).finish(status)
    assert said in run.stderr and run.total().sum("send_wrs") == 100


@pytest.mark.parametrize("text, place, said", [
    ("m = send_wrs / * 2", 15, "a value is missing"), ("m = 1 / recv_byts", 8, "did you mean recv_bytes"),
    ("m = 1 + m", 8, "m -> m")])
def test_a_mistake_is_shown_before_the_command_starts(launch, text, place, said):
    run = launch.stat("-M", text, command=["echo", "started"]).finish(2)
    message, line, caret = run.stderr.splitlines()
    assert said in message and caret.index("^") == line.index(text) + place and run.stdout == ""
