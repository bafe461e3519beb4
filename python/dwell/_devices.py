"""Open devices, and the services that run on them."""

import functools
import weakref
from dataclasses import dataclass

from . import _native


@dataclass(frozen=True)
class Device:
    handle: int
    name: str
    ordinal: int
    """CUDA's number for it, or -1 for the simulator."""

    @property
    def is_simulator(self) -> bool:
        return self.ordinal < 0


@functools.cache
def open_device(name: str | None) -> Device:
    return Device(*_native.open(name))


class Running:
    """Stops the service once neither it nor any of its methods, tickets and receivers is in use."""

    def __init__(self, handle: int, device: Device, timeout: float, hold_gil: float) -> None:
        self.handle = handle
        self.device = device
        self.timeout = timeout
        self.hold_gil = hold_gil
        self.stop = weakref.finalize(self, _native.stop, handle, False)
