import socket
from pathlib import Path

import pytest


@pytest.fixture(scope="session", autouse=True)
def inside_a_guest():
    """These tests load modules, probe the whole machine and delete its RDMA device."""
    if not Path("/run/vmtest").is_dir() or socket.gethostname() != "vm":
        pytest.exit("tests/guest runs only in a guest: use ./dev test guest", returncode=2)
