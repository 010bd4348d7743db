import contextlib

import pytest

from support.attach import LingeringObservers
from support.guard import inside_a_guest  # noqa: F401
from support.process import Launcher, open_folder


@pytest.fixture(scope="session")
def lingering():
    with open_folder() as path, contextlib.closing(Launcher(path, {})) as launcher:
        observers = LingeringObservers(launcher)
        yield observers
        observers.finish()
