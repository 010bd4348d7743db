"""An NFS server and client on the same port in a guest, with no tools beyond the kernel's."""

import contextlib
import subprocess
from pathlib import Path

from support.network import ADDRESS

_SERVER = Path("/proc/fs/nfsd")
_EXPORT = Path("/run/exported")
_FOREVER = 2**31 - 1
# NFSEXP_READONLY, NFSEXP_INSECURE_PORT, NFSEXP_NOSUBTREECHECK and NFSEXP_FSID.
_FLAGS = 0x1 | 0x2 | 0x400 | 0x2000

MOUNT = (f"mount -i -t nfs4 -o vers=4.2,proto=rdma,port=20049,addr={ADDRESS},clientaddr={ADDRESS} "
         f"{ADDRESS}:/ /mnt")


@contextlib.contextmanager
def server():
    subprocess.run(["sh", "-ec", rf"""
        modprobe -a nfsd nfsv4 rpcrdma
        mkdir -p {_EXPORT}
        mount -t nfsd nfsd {_SERVER}
        cd {_SERVER}
        # So that an idle client sends nothing to renew its lease.
        echo 3600 >nfsv4leasetime
        echo "-3 +4" >versions
        echo "rdma 20049" >portlist
        echo 1 >threads
        # In place of mountd's answers: who the client is, what it may mount, and which export is the root.
        cd /proc/net/rpc
        echo nfsd {ADDRESS} {_FOREVER} client >auth.unix.ip/channel
        echo client {_EXPORT} {_FOREVER} {_FLAGS} 65534 65534 0 >nfsd.export/channel
        printf '%s\n' 'client 1 \x00000000 {_FOREVER} {_EXPORT}' >nfsd.fh/channel"""], check=True)
    yield
    (_SERVER / "threads").write_text("0\n")
    subprocess.run(["umount", _SERVER], check=True)


def unmount():
    subprocess.run(["umount", "-i", "/mnt"], check=True)
