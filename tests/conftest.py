import contextlib

import pytest

pytest.register_assert_rewrite("support")

from support.process import Launcher, open_folder  # noqa: E402


@pytest.fixture
def folder():
    with open_folder() as path:
        yield path


@pytest.fixture
def environment():
    """Variables for every process that a test starts."""
    return {}


@pytest.fixture
def launch(folder, environment):
    with contextlib.closing(Launcher(folder, environment)) as launcher:
        yield launcher


@pytest.fixture(scope="module")
def launch_once():
    """For a run that a module's tests share, since loading BPF programs takes seconds under emulation."""
    with open_folder() as path, contextlib.closing(Launcher(path, {})) as launcher:
        yield launcher
