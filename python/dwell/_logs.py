"""The services' log lines, as records of the logger `dwell.device`."""

import atexit
import contextlib
import functools
import logging

from . import _native
from ._errors import Error

_LOGGER = logging.getLogger("dwell.device")
_LEVELS = (logging.ERROR, logging.WARNING, logging.INFO, logging.DEBUG, 5)
"""Python's levels for those of the device, which counts from 1."""


def handle(level: int, message: str, service: str, file: str, line: int, block: int, lane: int) -> None:
    """The native half calls this for each line."""
    if _LOGGER.isEnabledFor(_LEVELS[level - 1]):
        extra = {"service": service, "block": block, "lane": lane}
        _LOGGER.handle(_LOGGER.makeRecord(_LOGGER.name, _LEVELS[level - 1], file, line, message, (), None, None, extra))


def _disconnect() -> None:
    # A forked child has no logger to remove.
    with contextlib.suppress(Error):
        _native.set_logger(False)


@functools.cache
def _connect() -> None:
    _native.set_logger(True)
    atexit.register(_disconnect)


def follow_logger() -> None:
    """Tells the services which lines the logger wants now. They do not work out the others."""
    _connect()
    _native.set_log_level(sum(map(_LOGGER.isEnabledFor, _LEVELS)))


def set_log_level(level: int | str) -> None:
    """Sets the level of the logger `dwell.device`, and has the services that are running follow it.

    Without this, they take the logger's level whenever a service is started. Rust's `trace!` has the level 5.
    """
    _LOGGER.setLevel(level)
    follow_logger()
