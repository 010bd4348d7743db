"""Namespaces like a container's, in a guest."""

from pathlib import Path

PROVIDERS, = Path("/usr/lib").glob("*/libibverbs")
OWN_PIDS_AND_MOUNTS = ("unshare", "--pid", "--mount", "--fork", "--mount-proc")
# The copies are on a file system that no process outside has mounted.
WITH_OWN_LIBRARIES = (*OWN_PIDS_AND_MOUNTS, "--net", "sh", "-ec", f"""
    mount -t tmpfs private /mnt
    cp {PROVIDERS}/../libibverbs.so.1 {PROVIDERS}/librxe-rdmav*.so /mnt
    mount --move /mnt {PROVIDERS}
    mount -t tmpfs private /etc/libibverbs.d
    echo driver rxe >/etc/libibverbs.d/rxe.driver
    LD_LIBRARY_PATH={PROVIDERS} exec "$@" """, "sh")


def first_process(container):
    """Its PID as seen from outside."""
    pid, = set(container.members()) - {container.pid}
    return pid


def delete_libraries(pid):
    for library in Path(f"/proc/{pid}/root{PROVIDERS}").iterdir():
        library.unlink()
    code = [line for line in Path(f"/proc/{pid}/maps").read_text().splitlines()
            if "libibverbs" in line and " r-xp " in line]
    assert [line.endswith("(deleted)") for line in code] == [True, True], code
