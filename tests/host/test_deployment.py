"""The Kubernetes files against each other and the tool, and the Slurm recipe with a stand-in for srun."""

import os
import re
import subprocess

import yaml

from support import unit_file
from support.paths import VERBSTAT, workload
from vmtest.paths import CHECKOUT

KUBERNETES = CHECKOUT / "examples/kubernetes"


def spec_of(name):
    return yaml.safe_load((KUBERNETES / name).read_text())["spec"]


def host_paths(pod, container):
    """The node's folder behind each of the container's mounts."""
    volumes = {volume["name"]: volume["hostPath"]["path"] for volume in pod["volumes"]}
    return {mount["mountPath"]: volumes[mount["name"]] for mount in container["volumeMounts"]}


def test_daemonset(launch):
    spec = spec_of("daemonset.yaml")
    metadata, pod = spec["template"]["metadata"], spec["template"]["spec"]
    exporter, = pod["containers"]
    assert spec["selector"]["matchLabels"].items() <= metadata["labels"].items()
    assert pod["hostPID"] and pod["hostNetwork"]
    assert exporter["securityContext"]["capabilities"] == {"drop": ["ALL"], "add": unit_file.capabilities()}

    image = ":".join(subprocess.check_output([VERBSTAT, "--version"], text=True).split())
    assert {container["image"] for container in pod["initContainers"] + pod["containers"]} == {image}
    assert f"-t {image} " in (KUBERNETES / "Dockerfile").read_text()

    port, = exporter["ports"]
    listen = exporter["args"][exporter["args"].index("--listen") + 1]
    assert listen == f"$({exporter['env'][0]['name']}):{port['containerPort']}"
    assert metadata["annotations"]["prometheus.io/port"] == str(port["containerPort"])
    for probe in ("startupProbe", "livenessProbe"):
        assert exporter[probe]["httpGet"] == {"path": "/healthz", "port": port["name"]}
    usage = launch.command(VERBSTAT, exporter["args"][0], "--help").finish().stdout
    assert {word for word in exporter["args"] if word != listen} <= set(re.findall(r"[\w-]+", usage))


def test_job_meets_the_daemonset():
    node, job = (spec_of(name)["template"]["spec"] for name in ("daemonset.yaml", "job.yaml"))
    (copier,), (exporter,), (app,) = node["initContainers"], node["containers"], job["containers"]
    assert host_paths(job, app)["/run/verbstat"] == host_paths(node, exporter)["/run/verbstat"]
    preloaded, = (variable["value"] for variable in app["env"] if variable["name"] == "LD_PRELOAD")
    wanted_in, wanted = os.path.split(preloaded)
    copied_to, copied = os.path.split(copier["command"][-1].split()[-1])
    assert (host_paths(job, app)[wanted_in], wanted) == (host_paths(node, copier)[copied_to], copied)


def test_slurm_recipe_reports_a_failed_job(launch, folder):
    srun = folder / "srun"
    srun.write_text('#!/bin/sh\nSLURM_PROCID=0 "$@" && SLURM_PROCID=1 "$@" && exit 9\n')
    srun.chmod(0o755)
    env = {"PATH": f"{folder}:{VERBSTAT.parent}:{os.environ['PATH']}", "SLURM_JOB_ID": 42}
    job = launch.command(CHECKOUT / "examples/mpi/slurm.sh", *workload("write_loop", 50), env=env).finish(9)
    assert re.search(r"rdma_write +100 ", job.stdout), job.stdout
