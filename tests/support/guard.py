"""Keeps tests that change the whole machine off real ones."""

import socket
from pathlib import Path

import pytest


@pytest.fixture(scope="session", autouse=True)
def inside_a_guest():
    """These tests load modules, probe the whole machine and delete its RDMA device."""
    if not Path("/run/vmtest").is_dir() or socket.gethostname() != "vm":
        pytest.exit("these tests run only in a guest: use ./dev test guest or ./dev soak", returncode=2)
