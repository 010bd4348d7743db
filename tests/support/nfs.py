"""An NFS server and client on the same port in a guest, with no tools beyond the kernel's."""

import contextlib
import subprocess
from pathlib import Path

from support.network import ADDRESS

_SERVER = Path("/proc/fs/nfsd")


@contextlib.contextmanager
def server():
    subprocess.run(["sh", "-ec", f"""
        modprobe -a nfsd nfsv4 rpcrdma
        mount -t nfsd nfsd {_SERVER}
        cd {_SERVER}
        echo "-3 +4" >versions
        echo "rdma 20049" >portlist
        # In place of mountd's answer: this client is unknown.
        echo nfsd {ADDRESS} 2147483647 >/proc/net/rpc/auth.unix.ip/channel
        echo 1 >threads"""], check=True)
    yield
    (_SERVER / "threads").write_text("0\n")
    subprocess.run(["umount", _SERVER], check=True)


# It connects and makes a few calls; then it is refused, since nothing is exported.
MOUNT = (f"mount -i -t nfs4 -o vers=4.2,proto=rdma,port=20049,addr={ADDRESS},clientaddr={ADDRESS} "
         f"{ADDRESS}:/ /mnt")
