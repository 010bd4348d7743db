"""`verbstat doctor` without privilege, so that its trials leave this machine's kernel alone."""

import os
import shutil

from support.doctor import CHECKS, examine, working
from support.paths import VERBSTAT
from support.process import AS_NOBODY

UNPRIVILEGED = AS_NOBODY if os.geteuid() == 0 else ()


def test_without_privilege_or_a_device(launch, no_devices):
    checks, features = examine(launch, prefix=UNPRIVILEGED)
    assert "ok" not in (checks["privileges"]["state"], checks["devices"]["state"])
    assert checks["preload library"]["state"] == "ok"
    assert working(features) <= {"launch"}


def test_strict(launch):
    examine(launch, "--strict", status=4, prefix=UNPRIVILEGED)


def test_low_memlock_limit(launch):
    checks, _ = examine(launch, prefix=("prlimit", "--memlock=65536", *UNPRIVILEGED))
    assert checks["memlock"]["state"] != "ok"


def test_missing_preload_library(launch, folder):
    checks, _ = examine(launch, prefix=UNPRIVILEGED, verbstat=shutil.copy(VERBSTAT, folder))
    assert checks["preload library"]["state"] != "ok"


def test_table_has_every_check_and_remedy(launch):
    checks, _ = examine(launch, prefix=UNPRIVILEGED)
    table = " ".join(launch.command(*UNPRIVILEGED, VERBSTAT, "doctor").finish().stdout.split())
    for text in (*CHECKS, "machine-wide", checks["privileges"]["remedy"], checks["devices"]["remedy"]):
        assert text in table
