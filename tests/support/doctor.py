"""Runs `verbstat doctor`, and checks the rules that hold for all of its reports."""

import json

from support.paths import VERBSTAT

CHECKS = {"privileges", "btf", "fentry", "kprobe", "uprobe", "modules", "devices", "memlock",
          "preload library"}


def examine(launch, *options, status=0, prefix=(), verbstat=VERBSTAT):
    """The checks and the features, each by name."""
    line, = launch.command(*prefix, verbstat, "doctor", "-j", *options).finish(status).stdout.splitlines()
    report = json.loads(line)
    assert (report["schema"], report["type"]) == (1, "doctor")
    checks, features = ({entry["name"]: entry for entry in report[key]} for key in ("checks", "features"))
    assert (len(checks), len(features)) == (len(report["checks"]), len(report["features"]))
    assert CHECKS <= set(checks) and {"launch", "attach", "machine-wide"} <= set(features)
    for check in checks.values():
        assert check["state"] in ("ok", "warning", "failed"), check
        assert check["state"] == "ok" or (check["detail"] and check["remedy"]), check
    for feature in features.values():
        assert feature["works"] is True or (feature["works"] is False and feature["reason"]), feature
    return checks, features


def working(features):
    return {name for name in ("launch", "attach", "machine-wide") if features[name]["works"]}
