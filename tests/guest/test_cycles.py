"""A few of the cycles that `./dev soak` runs at length."""

from support.cycles import attach_and_detach


def test_attach_and_detach_under_traffic(launch):
    attach_and_detach(launch, cycles=3)
