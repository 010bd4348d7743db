"""The settings of the systemd unit."""

from vmtest.paths import CHECKOUT

UNIT = CHECKOUT / "examples/systemd/verbstat.service"


def setting(name):
    """The words of every line that sets it."""
    lines = (line.partition("=") for line in UNIT.read_text().splitlines())
    return [word for key, _, value in lines if key == name for word in value.split()]


def capabilities():
    assert setting("AmbientCapabilities") == setting("CapabilityBoundingSet")
    return [name.removeprefix("CAP_") for name in setting("CapabilityBoundingSet")]
