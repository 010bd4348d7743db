"""Verdicts on faults that cannot be provoked in a stock kernel."""

import pytest

from vmtest.errors import VmError
from vmtest.verdict import Records, exit_status


@pytest.mark.parametrize("records, message", [
    (Records("0 0\n", "[ 9.1] Oops: 0002 [#1] PREEMPT SMP\n", ""), "crashed"),
    (Records("0 128\n", "", ""), "an oops"),
    (Records("0 0\n", "", "[    9.1] BUG: Bad rss-counter state\n"), "a BUG"),
    (Records("0 12296\n", "", ""), "tainted with 0x8"),
    (Records("0 5", "", ""), "lost"),
    (Records("", "[ 9.1] kernel BUG at mm/slub.c:1!\n", "", timed_out_after=5), "crashed"),
])
def test_faults_outrank_the_commands_success(records, message):
    with pytest.raises(VmError, match=message):
        exit_status(records)


def test_driver_errors_and_the_test_drivers_taints_are_no_fault():
    assert exit_status(Records("125 12288\n", "", "[    9.1] rdma_rxe: returned err = -22\n")) == 125
