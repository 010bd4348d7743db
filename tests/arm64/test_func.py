"""`verbstat func` on functions of known length. Each instruction of this guest takes two cycles, of 1 ns."""

import pytest
from pytest import approx

from arm64.guest import CPU_CYCLES, INST_RETIRED, WORKLOADS, event, in_guest, ipc, raw

CALLER = WORKLOADS / "caller"
# Calls, and instructions in them all: see caller.cpp and counted.S.
KNOWN = {
    "spin_2000": (1000, 1000 * 2000),
    "spin_20000": (100, 100 * 20_000),
    "spin_200000": (200, 200 * 200_000),
    "loop_first": (50, 50 * 20_001),
    "outer": (100, 100 * 22_000),
    "inner": (1000, 1000 * 2000),
    "recurse": (500, 100 * 19_999),
    "tail_caller": (250, 250 * 4000),
}
SLEEPERS = ("sleep_beside_light", "sleep_beside_heavy")
LEAVERS = ("may_throw", "may_jump")
ALL = (*KNOWN, *SLEEPERS, *LEAVERS, "spin_200")
# The PMU has six counters that can count instructions.
COUNTERS = 6
TOO_MANY = [f"copy{n}" for n in range(8)]


def func(functions, *events):
    return ["verbstat", "func", "-j", *(f"{CALLER}:{name}" for name in functions),
            *(word for text in events for word in ("-e", text)), "--", CALLER]


user_mode = in_guest("user_mode", *func(ALL))
both_modes = in_guest("both_modes", *func(ALL, "cycles:uk,instructions:uk"))
kernel = in_guest("kernel", "verbstat", "func", "-j", "ib_core:rdma_create_user_ah",
                  "--", WORKLOADS / "handles")
# libpfm4 does not know the Cortex-A72, which has the events of the A57.
spellings = in_guest("spellings", "env", "LIBPFM_FORCE_PMU=arm_ac57", *func(
    ["spin_20000"], "{r8,r11}", raw(INST_RETIRED, "x", ""), "arm_ac57::INST_RETIRED",
    raw(INST_RETIRED, "cycles"), raw(CPU_CYCLES, "instructions")))
multiplexed = in_guest("multiplexed", *func(["spin_200000"], *(raw(INST_RETIRED, name) for name in TOO_MANY)))
pinned = in_guest("pinned", "env", "VERBSTAT_NO_READ_VALUE=1",
                  *func(["spin_20000"], *(raw(INST_RETIRED, name) for name in TOO_MANY)))


@pytest.mark.parametrize("function", KNOWN)
def test_calls_are_exact(user_mode, both_modes, function):
    for report in (user_mode.report, both_modes.report):
        assert report.sum("calls", function=function, module="caller", origin="user") == KNOWN[function][0]
        assert report.sum("call_ns", function=function) == KNOWN[function][0]


@pytest.mark.parametrize("function", KNOWN)
def test_user_mode_is_within_half_a_percent(user_mode, function):
    report, (calls, length) = user_mode.report, KNOWN[function]
    for name, expected in (("instructions", length), ("cycles", 2 * length)):
        entry = event(report, name, function=function, mode="user")
        assert entry["value"] == approx(expected, rel=0.005)
        assert entry["per_call"] == approx(expected / calls, rel=0.005)
        assert entry["scaled"] is False
    assert ipc(report, function=function)["value"] == approx(0.5, rel=0.01)
    assert "caveat" not in ipc(report, function=function)


@pytest.mark.parametrize("function", KNOWN)
def test_with_the_kernel_is_within_five_percent(both_modes, function):
    calls, length = KNOWN[function]
    entry = event(both_modes.report, "instructions:uk", function=function, mode="all")
    assert entry["value"] == approx(length, rel=0.05)
    assert entry["per_call"] == approx(length / calls, rel=0.05)
    assert entry["value"] == entry["raw"] - entry["probe_cost"]


def test_probes_inside_a_call_are_subtracted(both_modes):
    """Each call of outer holds ten of inner, with their probes."""
    inner, outer = (event(both_modes.report, "instructions:uk", function=name) for name in ("inner", "outer"))
    assert outer["raw"] > 1.5 * KNOWN["outer"][1]
    assert outer["probe_cost"] > inner["probe_cost"]


@pytest.mark.parametrize("function", ["spin_20000", "spin_200000", "outer", "recurse"])
def test_cpu_time_leaves_out_the_probes(user_mode, function):
    assert user_mode.report.sum("call_cpu_ns", function=function) == approx(2 * KNOWN[function][1], rel=0.05)


@pytest.mark.parametrize("mode", ["user", "all"])
def test_a_busy_neighbour_adds_nothing_to_a_sleeper(user_mode, both_modes, mode):
    run, name = (user_mode, "instructions") if mode == "user" else (both_modes, "instructions:uk")
    report = run.report
    light, heavy = (event(report, name, function=function)["per_call"] for function in SLEEPERS)
    assert heavy == approx(light, rel=0.05)
    if mode == "user":
        assert light == approx(100_000, rel=0.005)
    else:
        # Two system calls are in it, and not the neighbour's 200,000.
        assert 100_000 < light < 150_000
    light, heavy = (report.sum("call_cpu_ns", function=function) for function in SLEEPERS)
    assert heavy == approx(light, rel=0.05)
    # The neighbour did run during the calls.
    latency = report.one("call_ns", function="sleep_beside_heavy")
    assert latency["count"] == 20 and latency["sum"] > 20 * 2 * 2_000_000


def test_ipc_has_a_caveat_only_where_the_probes_dominate(both_modes):
    assert ipc(both_modes.report, function="spin_200")["caveat"]
    long = ipc(both_modes.report, function="spin_200000")
    assert "caveat" not in long and long["value"] == approx(0.5, rel=0.01)


@pytest.mark.parametrize("function", LEAVERS)
def test_leaving_without_returning_is_harmless(user_mode, function):
    assert f"{function} left 10 times in 40" in user_mode.stderr.splitlines()
    assert user_mode.report.sum("calls", function=function) == 40
    assert user_mode.report.sum("call_ns", function=function) == 30


def test_a_kernel_function_gets_an_ipc(kernel):
    report = kernel.report.only(function="rdma_create_user_ah", module="ib_core", origin="kernel")
    assert report.sum("calls") == report.sum("call_ns") == 50
    assert event(report, "instructions")["per_call"] > 100
    assert ipc(report)["value"] == approx(0.5, rel=0.05)


@pytest.mark.parametrize("name, per_call", [
    ("r8", 20_000), ("r11", 40_000), ("x", 20_000), ("arm_ac57::INST_RETIRED", 20_000)])
def test_raw_grouped_and_vendor_events(spellings, name, per_call):
    entry = event(spellings.report, name, mode="user")
    assert entry["per_call"] == approx(per_call, rel=0.005)
    assert entry["scaled"] is False


def test_ipc_is_the_ratio_of_the_events_so_named(spellings):
    """The two names are swapped."""
    assert ipc(spellings.report)["value"] == approx(2, rel=0.01)


@pytest.mark.parametrize("name", TOO_MANY)
def test_multiplexed_events_are_scaled(multiplexed, name):
    entry = event(multiplexed.report, name)
    assert entry["scaled"] is True
    share = entry["running_ns"] / entry["enabled_ns"]
    assert share == approx(COUNTERS / len(TOO_MANY), abs=0.15)
    assert entry["value"] == approx(entry["raw"] / share - entry["probe_cost"], rel=0.001)
    assert entry["per_call"] == approx(200_000, rel=0.05)


def test_without_read_value_an_event_that_does_not_fit_is_null(pinned):
    values = [event(pinned.report, name)["value"] for name in TOO_MANY]
    assert [value for value in values if value is not None] == [approx(2_000_000, rel=0.005)] * COUNTERS
    assert any("pinned" in note for note in pinned.report.health["notes"])
