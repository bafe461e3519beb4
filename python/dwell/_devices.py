"""Open devices, and the services that run on them."""

import functools
import uuid
import weakref
from dataclasses import dataclass, field

from . import _native


@dataclass(frozen=True)
class Device:
    handle: int
    name: str
    ordinal: int
    """CUDA's number for it, or -1 if this process has no CUDA context for it."""
    is_attached: bool = False
    """Whether it is another process's."""

    @property
    def has_cuda_context(self) -> bool:
        return self.ordinal >= 0


@functools.cache
def open_device(name: str | None) -> Device:
    return Device(*_native.open(name))


@dataclass(frozen=True)
class Address:
    """All that another process needs to attach to a shared service, and to call it as this one does."""

    path: str
    timeout: float
    hold_gil: float
    spin: bool
    identity: str
    """That of the service's manifest."""
    as_first_release: bool
    run: uuid.UUID = field(default_factory=uuid.uuid4)
    """It tells the service from an earlier one at the same path."""


class Running:
    """Stops the service, or detaches from it, once neither it nor its methods, tickets and receivers are in use."""

    def __init__(self, handle: int, device: Device, timeout: float, hold_gil: float, address: Address | None) -> None:
        self.handle = handle
        self.device = device
        self.timeout = timeout
        self.hold_gil = hold_gil
        self.address = address
        self.stop = weakref.finalize(self, _native.stop, handle, False)


class DeviceName(str):
    """What a service's `device` is. It reads as the device's name, and stands for that very device as a setting."""

    opened: Device

    def __new__(cls, opened: Device) -> "DeviceName":
        name = super().__new__(cls, opened.name)
        name.opened = opened
        return name

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (self.opened.name,)


def device_for(device: str | None) -> Device:
    if not isinstance(device, str | None):
        raise TypeError(f"`device` is a name, or a service's `device`, and not {type(device).__name__}")
    return device.opened if isinstance(device, DeviceName) else open_device(device)


shared_objects: weakref.WeakSet[object] = weakref.WeakSet()
"""The shared services and their methods, which attach anew in a forked child."""
