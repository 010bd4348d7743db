"""The library changes neither which symbols a program finds nor whether it starts, and sees every call."""

import os
import re
import subprocess

import pytest

from support.paths import PRELOAD, WORKLOADS, workload


def lookups():
    """A step for each name that the library exports in a version."""
    table = subprocess.check_output(["nm", "--dynamic", "--defined-only", PRELOAD], text=True)
    exports = re.findall(r" T (\w+)@+(\S+)", table)
    assert {("ibv_open_device", "IBVERBS_1.1"), ("efadv_create_cq", "EFA_1.2")} <= set(exports)
    return [word for export in exports for word in ("find", *export)]


@pytest.mark.parametrize("flags", [None, os.RTLD_LOCAL, os.RTLD_GLOBAL], ids=["absent", "local", "global"])
def test_program_finds_the_same_symbols(launch, mlx5, flags):
    opening = () if flags is None else ("open", "libmlx5.so.1", os.RTLD_NOW | flags)
    command = workload("optional_verbs", *opening, *lookups())
    bare = launch.command(*command).finish().stdout
    assert "weak 000\n" in bare
    assert f"ibv_open_device {'111111' if flags == os.RTLD_GLOBAL else '000000'}\n" in bare
    assert launch.command(*command, env=mlx5.always_on).finish().stdout == bare


@pytest.mark.parametrize("binding", [os.RTLD_LAZY, os.RTLD_NOW], ids=["lazy", "now"])
@pytest.mark.parametrize("plugin, flags", [
    pytest.param(WORKLOADS / "liblinked_plugin.so", 0, id="local"),
    pytest.param(WORKLOADS / "liblinked_plugin.so", os.RTLD_DEEPBIND, id="deepbind"),
    pytest.param("liblinked_plugin.so", os.RTLD_DEEPBIND, id="deepbind from the run path"),
    pytest.param(WORKLOADS / "libunlinked_plugin.so", 0, id="unversioned"),
])
def test_plugin_is_counted_however_it_binds(launch, mlx5, plugin, flags, binding):
    # If it came with a deeply bound plug-in, libibverbs would go past the model too.
    library = ("open", "libibverbs.so.1", os.RTLD_NOW | (os.RTLD_GLOBAL if "unlinked" in str(plugin) else 0))
    command = workload("optional_verbs", *library, "open", plugin, flags | binding, "run")
    total = launch.stat(command=command).finish().total()
    assert total.by("calls", "verb", verb=("open_device", "alloc_pd", "reg_mr")) == {
        "open_device": 1, "alloc_pd": 1, "reg_mr": 3}
    assert (total.sum("created", object="mr"), total.lost) == (mlx5.counts().created["mr"], {})


def test_plugin_keeps_its_own_copy_of_libibverbs(launch, mlx5):
    steps = [word for name in ("linked", "wheel")
             for word in ("open", WORKLOADS / f"lib{name}_plugin.so", os.RTLD_NOW, "run")]
    total = launch.stat(command=workload("optional_verbs", *steps)).finish().total()
    assert (total.by("calls", "device", verb="alloc_pd"), total.lost) == ({"mlx5_0": 1, "null0": 1}, {})


def test_sanitizer_build_starts_with_the_library_always_on(launch, fake):
    launch.command(*workload("write_loop_asan", 1), env={"LD_PRELOAD": PRELOAD}).finish()


def test_sanitizer_keeps_its_own_options_and_finds_faults(launch, fake):
    always_on = launch.command(*workload("asan_with_options"), env={"LD_PRELOAD": PRELOAD}).finish(23)
    launched = launch.stat(command=workload("asan_with_options")).finish(23)
    assert all("heap-buffer-overflow" in run.stderr for run in (always_on, launched))
    assert launched.total().sum("calls", verb="alloc_pd") == 1
