"""The maps of a user's own BPF object."""

import os
import re

import pytest

from support.functions import NAMES, named
from support.paths import WORKLOADS

SHAPES = WORKLOADS / "map_shapes.bpf.o"


@pytest.fixture
def asker(folder):
    """Under the one name that the object counts for."""
    (folder / "vs_map_shapes").symlink_to(NAMES)
    return folder / "vs_map_shapes"


@pytest.mark.parametrize("subcommand, functions", [("stat", []), ("func", named(NAMES, "compute"))])
def test_map_shapes(launch, asker, subcommand, functions):
    run = launch.stat(*functions, "--bpf", SHAPES, subcommand=subcommand,
                      command=[asker, "getppid", 30, 0, "getsid", 12, 0])
    report = run.finish().total()
    single = report.one("single")
    assert (single["kind"], single["value"], single["labels"].get("key")) == ("counter", 42, None)
    assert report.by("by_index", "key") == {"5": 30, "9": 12}
    assert report.by("by_enum", "key") == {"parent": 30, "session": 12}
    assert report.by("by_text", "key") == {"ppid": 30, "sid": 12}
    assert report.by("by_struct_with_a_long_name", "sign", "question", "word", "field") == {
        (*key, field): count * each
        for key, count in ((("-1", "parent", "ppid"), 30), (("1", "session", "sid"), 12))
        for field, each in (("times", 1), ("twice", 2), ("large", 1 << 33))}
    assert report.select("not_per_cpu") == []


def test_maps_by_cpu(launch, asker):
    first, second = sorted(os.sched_getaffinity(0))[:2]
    run = launch.stat("--bpf", SHAPES, "--by", "cpu",
                      command=[asker, "pin", 1, first, "getppid", 30, 0, "pin", 1, second, "getppid", 12, 0])
    report = run.finish().total()
    assert report.by("single", "cpu") == report.by("by_index", "cpu") == {str(first): 30, str(second): 12}


def test_maps_in_the_table(launch, asker):
    table = launch.table("--bpf", SHAPES, command=[asker, "getppid", 731, 0]).finish().stderr
    assert "by_text" in table and re.search(r"\bppid\b.*\b731\b", table), table


@pytest.mark.parametrize("path", ["/no/such/file.o", NAMES, __file__], ids=["missing", "not_bpf", "not_elf"])
def test_bad_object(launch, path):
    run = launch.stat("--bpf", path, command=["echo", "started"])
    assert run.wait() in (2, 125)
    assert str(path) in run.stderr and "started" not in run.stderr
