"""Call persistent GPU services from Python.

with dwell.load("libscores.so") as scores:
    total = scores.scale(2.0)
"""

from . import _runtime  # noqa: F401
from ._buffer import Buffer
from ._errors import (
    CallbackError,
    CancelledError,
    DeviceLostError,
    Error,
    ExpiredError,
    ForkedError,
    HandlerError,
    OwnerDiedError,
    PanicError,
    SharingError,
    SnapshotError,
    StoppedError,
    TimedOutError,
)
from ._events import Event, Receiver
from ._foreign import CudaArray
from ._handle import Handle, MethodTime, Service, Stats
from ._library import classes, load
from ._logs import set_log_level
from ._method import Method
from ._native import Ticket
from ._records import Struct, Value, Variant
from ._sharing import attach
from ._stream import Stream

__all__ = [
    "Buffer",
    "CallbackError",
    "CancelledError",
    "CudaArray",
    "DeviceLostError",
    "Error",
    "Event",
    "ExpiredError",
    "ForkedError",
    "Handle",
    "HandlerError",
    "Method",
    "MethodTime",
    "OwnerDiedError",
    "PanicError",
    "Receiver",
    "Service",
    "SharingError",
    "SnapshotError",
    "Stats",
    "StoppedError",
    "Stream",
    "Struct",
    "Ticket",
    "TimedOutError",
    "Value",
    "Variant",
    "attach",
    "classes",
    "load",
    "set_log_level",
]
