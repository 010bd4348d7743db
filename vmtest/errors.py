"""The runner's errors."""


class VmError(Exception):
    """The guest or its set-up failed, as opposed to the command inside it."""


class EmulatorFault(VmError):
    """The guest crashed through a fault of QEMU's, so the same run may well succeed."""

    def __init__(self, message: str, before_command: bool) -> None:
        super().__init__(message)
        self.before_command = before_command
