"""The architectures and kernels that verbstat is tested on."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Arch:
    machine: str  # as uname -m prints it
    qemu: str
    board: str
    console: str


@dataclass(frozen=True)
class Target:
    arch: Arch
    version: str
    meta_package: str


X86_64 = Arch(machine="x86_64", qemu="qemu-system-x86_64", board="pc", console="ttyS0")

TARGETS = (
    Target(X86_64, "6.1", "linux-image-amd64"),
    Target(X86_64, "6.12", "linux-image-6.12-amd64"),
)
DEFAULT_VERSION = "6.12"


def find(version: str, arch: Arch = X86_64) -> Target:
    return next(target for target in TARGETS if (target.arch, target.version) == (arch, version))
