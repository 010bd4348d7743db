import shutil
import tempfile
from pathlib import Path

import pytest

pytest.register_assert_rewrite("support")

from support.process import Launcher  # noqa: E402


@pytest.fixture
def folder():
    """Like tmp_path, but open to the unprivileged users that some commands run as."""
    path = Path(tempfile.mkdtemp(prefix="verbstat-test-"))
    path.chmod(0o777)
    yield path
    shutil.rmtree(path)


@pytest.fixture
def environment():
    """Variables for every process that a test starts."""
    return {}


@pytest.fixture
def launch(folder, environment):
    launcher = Launcher(folder, environment)
    yield launcher
    launcher.close()
