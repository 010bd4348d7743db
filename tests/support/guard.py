"""Keeps tests that change the whole machine off real ones."""

import socket
from pathlib import Path

import pytest


def is_a_guest():
    return Path("/run/vmtest").is_dir() and socket.gethostname() == "vm"


@pytest.fixture(scope="session", autouse=True)
def inside_a_guest():
    """These tests load modules, probe the whole machine and delete its RDMA device."""
    if not is_a_guest():
        pytest.exit("these tests run only in a guest: use ./dev test guest or ./dev soak", returncode=2)
