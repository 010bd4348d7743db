"""Fills the cache ahead of the tests. The argument is an x86 kernel's version, `arm64` or `prometheus`."""

import sys

from vmtest import kernel, matrix, missing_drivers, module, prometheus, sysroot
from vmtest.errors import VmError


def download(part: str) -> None:
    if part == "prometheus":
        prometheus.fetch()
    elif part == "arm64":
        sysroot.fetch(matrix.ARM64)
        kernel.fetch(matrix.PMU_TARGET)
    else:
        image = kernel.fetch(matrix.find(part))
        module.build(image)
        missing_drivers.install(image)


if __name__ == "__main__":
    try:
        download(sys.argv[1])
    except (VmError, OSError) as error:
        sys.exit(f"vmtest: {error}")
