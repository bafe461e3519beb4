"""Call persistent GPU services from Python.

with dwell.load("libscores.so") as scores:
    total = scores.scale(2.0)
"""

from . import _runtime  # noqa: F401
from ._errors import DeviceLostError, Error, ForkedError, HandlerError, PanicError, StoppedError, TimedOutError
from ._service import Service, load

__all__ = [
    "DeviceLostError",
    "Error",
    "ForkedError",
    "HandlerError",
    "PanicError",
    "Service",
    "StoppedError",
    "TimedOutError",
    "load",
]
