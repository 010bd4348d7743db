"""Run by `./dev soak`, which sets the number of cycles."""

import os

from support.cycles import attach_and_detach


def test_attach_and_detach_under_traffic(launch):
    attach_and_detach(launch, cycles=int(os.environ["SOAK_CYCLES"]))
