"""NVMe over Fabrics in a guest, with host and target on the same port."""

import contextlib
import subprocess
import time
from pathlib import Path

from support.attach import follow
from support.network import ADDRESS, port_sends, resources
from support.process import wait_until

DISK = Path("/dev/nvme0n1")
CONNECT = f"transport=rdma,traddr={ADDRESS},trsvcid=4420,nqn=test,nr_io_queues=1,keep_alive_tmo=3600"
READS = f"dd if={DISK} of=/dev/null bs=4k count=1000 iflag=direct"
WRITES = f"dd if=/dev/zero of={DISK} bs=4k count=1000 oflag=direct"


@contextlib.contextmanager
def exported_disk():
    subprocess.run(["sh", "-ec", f"""
        modprobe -a nvmet-rdma nvme-rdma
        modprobe brd rd_nr=1 rd_size=16384
        mountpoint -q /sys/kernel/config || mount -t configfs configfs /sys/kernel/config
        cd /sys/kernel/config/nvmet
        mkdir -p subsystems/test/namespaces/1 ports/1
        echo 1 >subsystems/test/attr_allow_any_host
        printf /dev/ram0 >subsystems/test/namespaces/1/device_path
        echo 1 >subsystems/test/namespaces/1/enable
        echo rdma >ports/1/addr_trtype
        echo ipv4 >ports/1/addr_adrfam
        echo {ADDRESS} >ports/1/addr_traddr
        echo 4420 >ports/1/addr_trsvcid
        ln -s "$PWD/subsystems/test" ports/1/subsystems/test"""], check=True)
    yield
    Path("/sys/kernel/config/nvmet/ports/1/subsystems/test").unlink()
    Path("/sys/kernel/config/nvmet/subsystems/test/namespaces/1/enable").write_text("0")


def connect():
    Path("/dev/nvme-fabrics").write_text(CONNECT)
    wait_until(DISK.exists, "the disk")

    # Nothing announces the end of the partition scan.
    def quiet():
        before = port_sends()
        time.sleep(0.5)
        return port_sends() == before

    wait_until(quiet, "the port to fall quiet")


def disconnect(idle):
    Path("/sys/class/nvme/nvme0/delete_controller").write_text("1")
    wait_until(lambda: all(resources()[kind] == idle[kind] for kind in ("qp", "pd")), "the queues to go")


def watch(launch, script, *options):
    """Observes the whole machine. Returns once the script and the completions that trail it are reported."""
    run = launch.stat("-a", "-I", 250, *options, command=["sh", "-c", f"{script} && echo done && cat"])
    run.expect("done")
    # The next interval may have begun before the script ended.
    next(report for report in follow(run, skip=run.stdout.count("\n") + 1) if not report.sum("completions"))
    return run


def observe(launch, script, *options):
    return watch(launch, script, *options).finish().total()
