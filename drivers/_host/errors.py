"""The failures that the command line reports as one line."""


class CglaError(Exception):
    """A failure whose message is one line that names the cause and the remedy."""

    exit_status = 1


class DeviceError(CglaError):
    """The device reported a fault, answered wrongly or did not answer in time."""
