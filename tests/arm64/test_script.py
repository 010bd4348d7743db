"""perf's stat-cpi.py on a recording of renamed raw events. The guest records, and the host has Python."""

import subprocess

from pytest import approx

from arm64.guest import CPU_CYCLES, INST_RETIRED, WORKLOADS, in_guest, raw
from support.paths import VERBSTAT
from support.scripts import cpi_rows, stat_cpi

recorded = in_guest("recorded", "verbstat", "record", "-o", "-", "-e", raw(CPU_CYCLES, "cycles"),
                    "-e", raw(INST_RETIRED, "instructions"), "--", WORKLOADS / "whole_program")


def test_stat_cpi_from_a_file_and_from_a_pipe(recorded, output_folder):
    assert recorded.status == 0, recorded.stderr
    file = output_folder / "recorded.stdout"
    command = [VERBSTAT, "script", stat_cpi(), "-i"]
    output = subprocess.check_output([*command, file])
    assert subprocess.check_output([*command, "-"], input=file.read_bytes()) == output
    (_, cpu, thread, cpi, cycles, instructions), = cpi_rows(output.decode())
    assert (cpu, thread) == (-1, -1)
    assert (cpi, cycles, instructions) == approx((2, 4_000_006, 2_000_003), rel=0.005)
