import contextlib

import pytest

from support import nic
from support.paths import FAKE_PROVIDER
from support.process import Launcher, open_folder


def fake_environment(folder):
    """The fake provider, and a sysfs without devices, whatever this machine has."""
    (folder / "sys/class/infiniband").mkdir(parents=True)
    return {"LD_LIBRARY_PATH": FAKE_PROVIDER, "SYSFS_PATH": folder / "sys", "NO_COLOR": None, "TERM": "xterm"}


@pytest.fixture
def environment(folder):
    return fake_environment(folder)


@pytest.fixture(scope="module")
def launch_once():
    with open_folder() as path, contextlib.closing(Launcher(path, fake_environment(path))) as launcher:
        yield launcher


@pytest.fixture
def fake_devices(folder, environment):
    """Puts the fake provider's devices in that sysfs."""
    for name in ("fake0", "fake1"):
        (folder / "sys/class/infiniband" / name / "ports/1").mkdir(parents=True)


@pytest.fixture
def mlx5(environment):
    """Runs the test's processes on the NIC model. See support/nic.py."""
    with nic.running("mlx5", environment) as model:
        yield model


@pytest.fixture
def efa(environment):
    with nic.running("efa", environment) as model:
        yield model
