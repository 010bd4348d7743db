"""Where the build puts the product and the workloads."""

from vmtest.paths import build_dir

VERBSTAT = build_dir() / "verbstat"
PRELOAD = build_dir() / "libverbstat.so"
WORKLOADS = build_dir() / "tests/workloads"
FAKE_PROVIDER = WORKLOADS / "fake"


def workload(name, *arguments):
    return [WORKLOADS / name, *arguments]
