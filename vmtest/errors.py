"""The runner's one error type."""


class VmError(Exception):
    """The guest or its set-up failed, as opposed to the command inside it."""
