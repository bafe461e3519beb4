"""The exceptions. An argument of the wrong type raises `TypeError`, and one of the wrong shape `ValueError`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class Error(Exception):
    """Anything that fails in dwell, other than an argument."""

    never_ran = False
    """Whether the request is sure not to have run, and never will, so that it is safe to send again."""


class TimedOutError(Error, TimeoutError):
    """A wait was too long. A request that was sent may still run."""


class ExpiredError(TimedOutError):
    """The request did not start within its `expire_after`, and never will."""


class CancelledError(Error):
    """The flow has been cancelled through its ticket, and may have done part of its work."""


class PanicError(Error):
    """The service has panicked, and has ended. The device and other services go on."""


class StoppedError(Error):
    """The service has been closed."""


class OwnerDiedError(StoppedError):
    """The process that owned the service has died or exited."""


class SharingError(Error):
    """No service can be shared or attached to at that path, or only the service's owner can do that."""


class SnapshotError(Error):
    """A snapshot cannot be written or read, or does not suit the service. A running service goes on."""


class DeviceLostError(Error):
    """The GPU's context has died, for every library in the process."""


class ForkedError(Error):
    """This process was forked while a device was open. Share the service, fork first, or use the `spawn` method."""


class HandlerError(Error):
    """The method returned an `Err` of its own."""

    def __init__(self, message: str, value: object = None) -> None:
        super().__init__(message)
        self.value: Any = value
        """The error: a number, an array, a `Variant`, a `Struct`, or the bytes of any other type."""
        self.replies: Any = None
        """From `map`, every item's reply, as a structured array with the fields `value`, `error` and `failed`."""


class CallbackError(Exception):
    """A callback raises this to give its flow `CallbackError::Failed(code)`. The caller does not see it."""

    def __init__(self, code: int) -> None:
        if not (isinstance(code, int) and 0 < code < 2**32):
            raise ValueError(f"a callback's code is an integer from 1 to {2**32 - 1}, not {code!r}")
        super().__init__(code)
        self.code = code


# By the codes of dwell.h.
_HANDLE = 2
_CLASSES = {
    1: ValueError,
    7: TimedOutError,
    9: PanicError,
    10: StoppedError,
    11: DeviceLostError,
    13: ForkedError,
    15: ExpiredError,
    16: CancelledError,
    17: SnapshotError,
    18: SharingError,
    19: OwnerDiedError,
}


def make(status: int, message: str, never_ran: bool) -> Exception:
    """The exception for a status."""
    if status == _HANDLE:
        # The message names the kind of handle that has gone stale.
        before, is_buffer, _ = message.partition("the buffer ")
        if is_buffer:
            return ValueError(f"{before}the buffer has been given to a service, which keeps it")
        status, message, never_ran = 10, "the service has been closed", True
    error = _CLASSES.get(status, Error)(message)
    if isinstance(error, Error):
        error.never_ran = never_ran
    return error


@contextmanager
def naming(what: str) -> Iterator[None]:
    """Puts `what` before the message of a `TypeError` or a `ValueError`."""
    try:
        yield
    except (TypeError, ValueError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"{what}: {error}") from None
