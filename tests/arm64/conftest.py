import os
import shlex
import shutil
import subprocess

import pytest

pytest.register_assert_rewrite("arm64.guest")

from arm64.guest import COMMANDS, Outcome  # noqa: E402
from vmtest.matrix import ARM64  # noqa: E402
from vmtest.paths import CHECKOUT, build_dir  # noqa: E402

# The guest's clock follows its instructions, so this limit does not depend on the host's load.
COMMAND_SECONDS = 120
GUEST_SECONDS = 1500
LAST_STATUS = 42


@pytest.fixture(scope="session")
def output_folder():
    """Each command's output stays here, for a look after a failure."""
    path = build_dir(ARM64) / "outcomes"
    shutil.rmtree(path, ignore_errors=True)
    path.mkdir()
    return path


@pytest.fixture(scope="session")
def boot(request, output_folder):
    """The one run of the guest, with the commands of the selected tests."""
    wanted = {name for item in request.session.items for name in item.fixturenames}
    script = []
    for name, command in COMMANDS.items():
        if name in wanted:
            file = shlex.quote(str(output_folder / name))
            script += [f"timeout -k 5 {COMMAND_SECONDS} {command} >{file}.stdout 2>{file}.stderr",
                       f"echo $? >{file}.status"]
    script += ["uname -m", "ls /sys/class/net >&2", f"exit {LAST_STATUS}"]
    return subprocess.run(
        [CHECKOUT / "dev", "vm", "--arch", "arm64", "--timeout", str(GUEST_SECONDS), "--", "sh", "-c",
         "\n".join(script)], env={**os.environ, "VERBSTAT_NO_BUILD": "1"}, capture_output=True, text=True)


@pytest.fixture(scope="session")
def outcomes(boot, output_folder):
    assert boot.returncode == LAST_STATUS, boot.stderr
    return {file.stem: Outcome(int(file.read_text()), file.with_suffix(".stdout").read_text(),
                               file.with_suffix(".stderr").read_text())
            for file in output_folder.glob("*.status")}
