"""`verbstat stat -e`: a target's totals, and the events inside each verb."""

from pytest import approx

from arm64.guest import CPU_CYCLES, INST_RETIRED, PAIR, WORKLOADS, event, in_guest, ipc, raw

STAT = ("verbstat", "stat", "-j")
BY_VERB = (*STAT, "-e", "cycles,instructions", "--by", "verb")

totals = in_guest("totals", *STAT, "-e", "instructions:u,cycles:u", "--", WORKLOADS / "whole_program")
unequal = in_guest("unequal", *STAT, "-e", raw(CPU_CYCLES, "cycles"), "-e", raw(CPU_CYCLES, "instructions"),
                   "-e", raw(INST_RETIRED, "everything", "uk"), "--", WORKLOADS / "whole_program")
user_verbs = in_guest("user_verbs", *BY_VERB, "--", WORKLOADS / "handles")
kernel_verbs = in_guest("kernel_verbs", *BY_VERB, "-a", "--", PAIR, "rping")


def test_totals_are_the_programs_length(totals):
    for name, expected in (("instructions:u", 2_000_003), ("cycles:u", 4_000_006)):
        assert event(totals.report, name, "events", mode="user")["value"] == approx(expected, rel=0.005)
    assert ipc(totals.report)["value"] == approx(0.5, rel=0.01)


def test_ipc_of_totals_is_the_ratio_of_the_events_so_named(unequal):
    """Both count cycles."""
    assert ipc(unequal.report)["value"] == approx(1, rel=0.01)


def test_totals_can_include_the_kernel(unequal):
    """Ending a process takes tens of thousands of instructions."""
    assert event(unequal.report, "everything", "events", mode="all")["value"] > 2_020_000


def check_verb(report):
    assert event(report, "instructions")["per_call"] > 20
    assert report.sum("call_cpu_ns") > 0
    assert ipc(report)["value"] == approx(0.5, rel=0.05)


def test_a_programs_verbs_get_an_ipc(user_verbs):
    for verb in ("create_ah", "destroy_ah"):
        calls = user_verbs.report.only(verb=verb, origin="user")
        assert calls.sum("calls") == 50
        check_verb(calls)


def test_a_kernel_consumers_verbs_get_an_ipc(kernel_verbs):
    """The connection manager sends three datagrams to connect, and at least one to disconnect."""
    posts = kernel_verbs.report.only(verb="post_send", origin="kernel")
    assert posts.sum("calls") >= 4
    check_verb(posts)
