"""`./dev vm` against real guests. Boots are slow, so each one serves as many tests as it can."""

import os
import subprocess
import time
from pathlib import Path

import pytest

from vmtest import kernel, matrix, module
from vmtest.paths import CHECKOUT

ODD_ARGUMENTS = [b"", b"--", b"--kernel", b"a b", b"it's", b'"$HOME" `id` \\', b"*", b"two\nlines", b"\xff,="]
EVERY_BYTE = bytes(range(256)) * 4096

HEALTHY = r"""
out=$VERBSTAT_BUILD_DIR
printf '%s\0' "$@" >"$out/arguments"
cat "$out/bytes"
printf 'err\r\n\0' >/dev/stderr
pwd >"$out/cwd"
ls /sys/class/net >"$out/interfaces"
setpriv --reuid 65534 --regid 65534 --clear-groups sh -c 'ulimit -l; ibv_devinfo -d rxe0' >"$out/nobody"
mount -t configfs none /sys/kernel/config && modprobe nvmet && ls /sys/kernel/config >"$out/configfs"
mount -t binfmt_misc none /mnt && grep -o "^binfmt_misc" /proc/modules >"$out/autoloaded"
touch "/var/tmp/$(basename "$out")-$(cat "$out/token")"
sleep 1000 &
exit 42
"""


def command(*arguments, timeout=300):
    return [CHECKOUT / "dev", "vm", "--timeout", str(timeout), *arguments]


def environment(**extra):
    return {**os.environ, "VERBSTAT_NO_BUILD": "1", **extra}


def vm(*arguments, timeout=300, **extra):
    return subprocess.run(command(*arguments, timeout=timeout), env=environment(**extra), capture_output=True)


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    return tmp_path_factory.mktemp("a build, shared")


@pytest.fixture(scope="module")
def healthy(out):
    # A first download or build announces itself on stderr, which is about to be compared.
    module.build(kernel.fetch(matrix.find()))
    (out / "bytes").write_bytes(EVERY_BYTE)
    (out / "token").write_text(os.urandom(8).hex())
    return vm("--", "sh", "-c", HEALTHY, "sh", *ODD_ARGUMENTS, VERBSTAT_BUILD_DIR=str(out))


def test_exit_status_is_the_commands_despite_a_lingering_child(healthy):
    assert healthy.returncode == 42, healthy.stderr


def test_streams_stay_apart_and_unaltered(healthy):
    assert healthy.stderr == b"err\r\n\0"
    assert healthy.stdout == EVERY_BYTE


def test_arguments_arrive_exactly(healthy, out):
    assert (out / "arguments").read_bytes().split(b"\0")[:-1] == ODD_ARGUMENTS


def test_command_starts_in_the_checkout(healthy, out):
    assert (out / "cwd").read_text() == f"{CHECKOUT}\n"


def test_guest_has_no_way_out(healthy, out):
    assert (out / "interfaces").read_text().split() == ["d0", "lo"]


def test_nobody_can_use_the_device(healthy, out):
    lines = (out / "nobody").read_text()
    assert lines.startswith("unlimited\n") and "PORT_ACTIVE" in lines


def test_modules_load_by_name_and_on_demand(healthy, out):
    assert "nvmet" in (out / "configfs").read_text().split()
    assert (out / "autoloaded").read_text() == "binfmt_misc\n"


def test_writes_outside_the_shares_stay_in_the_guest(healthy, out):
    assert not Path(f"/var/tmp/{out.name}-{(out / 'token').read_text()}").exists()


@pytest.mark.parametrize("script, message", [
    ("echo c >/proc/sysrq-trigger", b"kernel crashed"),
    ("echo b >/proc/sysrq-trigger", b"guest was lost"),
    ("echo 512 >/proc/sys/kernel/tainted", b"kernel reported a WARNING"),
], ids=["panic", "lost", "warning"])
def test_an_unhealthy_guest_fails_the_run(script, message):
    result = vm("--kernel", "6.1", "--", "sh", "-c", script)
    assert (result.returncode, result.stdout) == (125, b"")
    assert message in result.stderr


def test_a_timeout_fails_the_run():
    result = vm("--", "sleep", "1000", timeout=0.5)
    assert result.returncode == 125
    assert b"timed out" in result.stderr


def eventually(condition):
    deadline = time.monotonic() + 120
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return value


def stat(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text()
    except OSError:
        return ""


def test_qemu_dies_with_the_runner():
    with subprocess.Popen(command("--", "sleep", "1000"), env=environment()) as runner:
        children = Path(f"/proc/{runner.pid}/task/{runner.pid}/children")
        try:
            qemu = eventually(lambda: [p for p in children.read_text().split() if "(qemu" in stat(p)])[0]
        finally:
            runner.kill()
    eventually(lambda: "(qemu" not in stat(qemu) or ") Z " in stat(qemu))


@pytest.mark.parametrize("arguments", [
    ["--"], ["--kernel", "5.4", "--", "true"], ["--timeout", "0", "true"], ["--arch", "mips", "--", "true"],
    ["--arch", "arm64", "--kernel", "6.12", "--", "true"],
])
def test_bad_usage_boots_nothing(arguments):
    result = vm(*arguments)
    assert (result.returncode, result.stdout) == (2, b"")
