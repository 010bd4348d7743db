"""Verdicts on faults that cannot be provoked in a stock kernel."""

import pytest

from vmtest.errors import EmulatorFault, VmError
from vmtest.verdict import Records, exit_status


@pytest.mark.parametrize("records, message", [
    (Records("0 0\n", "[ 9.1] Oops: 0002 [#1] PREEMPT SMP\n", ""), "crashed"),
    (Records("0 128\n", "", ""), "an oops"),
    (Records("0 0\n", "", "[    9.1] BUG: Bad rss-counter state\n"), "a BUG"),
    (Records("0 5", "", ""), "lost"),
    (Records("", "[ 9.1] kernel BUG at mm/slub.c:1!\n", "", timed_out_after=5), "crashed"),
])
def test_faults_outrank_the_commands_success(records, message):
    with pytest.raises(VmError, match=message):
        exit_status(records)


def test_driver_errors_and_harmless_taints_are_no_fault():
    assert exit_status(Records("125 1024\n", "", "[    9.1] rdma_rxe: returned err = -22\n")) == 125


@pytest.mark.parametrize("byte, started, fault", [
    ("eb", "", (EmulatorFault, True)),
    ("eb", "vmtest: starting the command\n", (EmulatorFault, False)),
    ("cc", "", (VmError, None)),
])
def test_only_a_breakpoint_that_is_not_there_is_the_emulators_fault(byte, started, fault):
    console = f"{started}[ 1.4] Oops: int3: 0000 [#1] SMP\n[ 1.4] Code: b4 00 {byte} <0a> 48\nCode: 90 <f6>\n"
    with pytest.raises(VmError) as raised:
        exit_status(Records("", console, ""))
    assert (raised.type, getattr(raised.value, "before_command", None)) == fault
