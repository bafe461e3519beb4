"""The exceptions. An argument of the wrong type raises `TypeError`, and one of the wrong shape `ValueError`."""


class Error(Exception):
    """Anything that fails in dwell, other than an argument."""


class TimedOutError(Error, TimeoutError):
    """A wait was too long. A request that was sent may still run."""


class PanicError(Error):
    """The service has panicked, and has ended. The device and other services go on."""


class StoppedError(Error):
    """The service has been closed."""


class DeviceLostError(Error):
    """The GPU's context has died, for every library in the process."""


class ForkedError(Error):
    """This process was forked while a device was open. Use the `spawn` or `forkserver` method, or fork first."""


class HandlerError(Error):
    """The method returned an `Err` of its own."""

    def __init__(self, message: str, value: object = None) -> None:
        super().__init__(message)
        self.value = value
        """The error: a number, an array, or the bytes of any other type."""


# By the codes of dwell.h.
_HANDLE = 2
_CLASSES = {1: ValueError, 7: TimedOutError, 9: PanicError, 10: StoppedError, 11: DeviceLostError, 13: ForkedError}


def make(status: int, message: str) -> Exception:
    """The exception for a status. Only a service's handle can go stale in this package."""
    return StoppedError("the service has been closed") if status == _HANDLE else _CLASSES.get(status, Error)(message)
