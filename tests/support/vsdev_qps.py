"""Holds user QPs on a test device: vsdev_qps.py /dev/infiniband/uverbsN PORT COUNT [rc|ud]

libibverbs has no provider for the device, so this writes the commands of <rdma/ib_user_verbs.h> itself.
It prints "qps NUMBER..." once they are in INIT, and destroys them when its input ends.
"""

import ctypes
import os
import struct
import sys

GET_CONTEXT, ALLOC_PD, CREATE_CQ, CREATE_QP, MODIFY_QP, DESTROY_QP = 0, 3, 18, 24, 26, 27
STATE, ACCESS_FLAGS, PKEY_INDEX, PORT, QKEY = 1 << 0, 1 << 3, 1 << 4, 1 << 5, 1 << 6
# Each type's number, and what else it needs to enter INIT.
TYPES = {"rc": (2, ACCESS_FLAGS), "ud": (4, QKEY)}
INIT = 1


def command(device, number, request=b"", words=0):
    """Returns the response, which is this many 32-bit words."""
    response = (ctypes.c_uint32 * words)()
    body = (struct.pack("=Q", ctypes.addressof(response)) if words else b"") + request
    os.write(device, struct.pack("=IHH", number, 2 + len(body) // 4, words) + body)
    return list(response)


def make_qp(device, pd, cq, port, kind):
    qp_type, needed = TYPES[kind]
    request = struct.pack("=Q9I4B", 0, pd, cq, cq, 0, 1, 1, 1, 1, 0, 0, qp_type, 0, 0)
    handle, number, *_ = command(device, CREATE_QP, request, 8)
    mask = STATE | PKEY_INDEX | PORT | needed
    command(device, MODIFY_QP, struct.pack("=64xII24xB7xB7x", handle, mask, INIT, port))
    return handle, number


def main(path, port, count, kind="rc"):
    device = os.open(path, os.O_RDWR)
    command(device, GET_CONTEXT, words=2)
    pd, = command(device, ALLOC_PD, words=1)
    cq, _ = command(device, CREATE_CQ, struct.pack("=QIIiI", 0, 1, 0, -1, 0), 2)
    qps = dict(make_qp(device, pd, cq, int(port), kind) for _ in range(int(count)))
    print("qps", *qps.values(), flush=True)
    sys.stdin.read()
    for handle in qps:
        command(device, DESTROY_QP, struct.pack("=II", handle, 0), 1)


if __name__ == "__main__":
    main(*sys.argv[1:])
