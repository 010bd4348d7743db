"""The guest itself, and what verbstat does on x86-64 too: the preload library, kprobes and uprobes."""

import json

from arm64.guest import PAIR, in_guest

doctor = in_guest("doctor", "verbstat", "doctor", "-j")
preloaded = in_guest("preloaded", "verbstat", "stat", "-j", "-a", "--", PAIR, "pingpong")
attached = in_guest("attached", PAIR, "attached")


def test_the_guest_passes_on_its_streams_and_status(boot):
    assert (boot.returncode, boot.stdout) == (42, "aarch64\n")
    assert boot.stderr.endswith("d0\nlo\n")


def test_doctor_finds_that_all_works_without_fentry(doctor):
    assert doctor.status == 0, doctor.stderr
    report = json.loads(doctor.stdout)
    assert [check["name"] for check in report["checks"] if check["state"] != "ok"] == ["fentry"]
    working = {feature["name"] for feature in report["features"] if feature["works"]}
    assert working >= {"launch", "attach", "machine-wide"}


def check_pingpong(report, sides):
    """Each side sends 20 messages of 64 bytes."""
    user = report.only(origin="user")
    assert user.by("send_wrs", "opcode") == {"send": sides * 20}
    assert user.sum("send_bytes") == user.sum("recv_bytes") == sides * 20 * 64
    assert user.by("completions", "status") == {"success": sides * 40}
    assert user.sum("destroyed", object="qp") == sides


def test_the_preload_library_and_kprobes_count_a_pingpong(preloaded):
    check_pingpong(preloaded.report, sides=2)
    # The port's own queue pair, which only the kernel source can see.
    assert preloaded.report.sum("live", object="qp", origin="kernel") == 1


def test_uprobes_count_a_running_server(attached):
    check_pingpong(attached.report, sides=1)
