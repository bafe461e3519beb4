"""Attaching to a shared service, and the copies of one that pickling and forking make.

A copy attaches when it is first used. An error is then that of a call, where one in unpickling would hang a pool.
"""

import os
import weakref
from dataclasses import replace
from typing import Any

from . import _manifest, _native, _settings
from ._devices import Address, Device, Running, shared_objects
from ._errors import Error, SharingError
from ._handle import Handle, Service
from ._library import classes_in_manifests
from ._method import Method


def attach(
    path: str | os.PathLike[str], *, timeout: float = 10.0, hold_gil: float = 20e-6, spin: bool = False
) -> Service:
    """Attaches to the service that another process of this user has loaded with `share`.

    It needs neither a GPU driver nor the service's library, and calls as fast as the owner does. The controls, events,
    and methods that take or return a `Kept` are the owner's alone. The keywords are those of `load`.
    """
    return _attach(Address(os.path.abspath(path), timeout, hold_gil, spin, identity="", as_first_release=True))


def attach_as(
    manifest: _manifest.Manifest,
    path: str | os.PathLike[str],
    *,
    timeout: float = 10.0,
    hold_gil: float = 20e-6,
    spin: bool = False,
) -> Running:
    address = Address(os.path.abspath(path), timeout, hold_gil, spin, manifest.identity, as_first_release=False)
    return _attach(address, manifest)._running


def _attach(address: Address, expected: _manifest.Manifest | None = None) -> Service:
    """An address with no identity takes any service. With `expected`, a refusal says what differs."""
    handle, text = _native.attach(address.path, _settings.for_waiting(address.timeout, address.hold_gil, address.spin))
    device = Device(*_native.device_of(handle), is_attached=True)
    weakref.finalize(device, _native.close, device.handle)
    manifest = _manifest.parse(text, address.as_first_release)
    running = Running(handle, device, address.timeout, address.hold_gil, replace(address, identity=manifest.identity))
    if address.identity not in ("", manifest.identity):
        running.stop()
        reason = f"its `{manifest.name}` has other methods or types than this client"
        detail = f": {manifest.difference(expected)}" if expected else ""
        error = SharingError(f"cannot attach to {address.path}: {reason}{detail}")
        error.never_ran = True
        raise error
    service: Service = classes_in_manifests(text, "")[manifest.name]._adopt(running, manifest)
    return service


_attached: dict[str, Service] = {}
"""For each path, the one attachment that this process's copies have between them."""


def _attachment(address: Address) -> Service:
    service = _attached.get(address.path)
    if service is None or service._running.address != address or _has_ended(service):
        service = _attached[address.path] = _attach(address)
        service._is_copy = True
    return service


def _has_ended(service: Service) -> bool:
    try:
        Handle.stats(service)
    except Error:
        return True
    return False


def _address_of(running: Running, what: str) -> Address:
    if running.address is None:
        raise TypeError(f"{what} can be pickled only if it is shared; load it with `share=PATH`")
    return running.address


def reduce_service(service: Handle) -> tuple[Any, ...]:
    return _ServiceCopy, (_address_of(service._running, f"service `{service.name}`"),)


def reduce_method(method: Method) -> tuple[Any, ...]:
    address = _address_of(method._service, f"the service of `{method._signature.name}`")
    return _MethodCopy, (address, method._signature.name, method._timeout, method._expire_after)


class _ServiceCopy(Service):
    """A service that has not attached yet. At its first use it turns into one that has."""

    _address: Address
    _is_copy = True

    def __new__(cls, address: Address) -> "_ServiceCopy":
        copy = object.__new__(cls)
        copy._address = address
        return copy

    def __getattribute__(self, name: str) -> Any:
        if name.startswith("__") or name in ("_address", "_is_copy", "close"):
            return object.__getattribute__(self, name)
        attached = _attachment(self._address)
        vars(self).update(vars(attached))
        object.__setattr__(self, "__class__", type(attached))
        shared_objects.add(self)
        return getattr(self, name)

    def __reduce__(self) -> tuple[Any, ...]:
        return _ServiceCopy, (self._address,)

    def __repr__(self) -> str:
        return f"<dwell service at {self._address.path}>"


class _Forwarding:
    """Passes all use of a method on to that of this process's own attachment."""

    __slots__ = ()

    def __getattribute__(self, name: str) -> Any:
        return object.__getattribute__(self, name) if name.startswith("__") else getattr(_own_method(self), name)

    def __call__(self, /, *values: Any, **named: Any) -> Any:
        return _own_method(self)(*values, **named)

    def __reduce__(self) -> tuple[Any, ...]:
        return _MethodCopy, vars(self)["recipe"]


def _own_method(copy: _Forwarding) -> Method:
    state = vars(copy)
    if "own" not in state:
        address, name, timeout, expire_after = state["recipe"]
        state["own"] = _attachment(address).methods[name].options(timeout=timeout, expire_after=expire_after)
    own: Method = state["own"]
    return own


class _MethodCopy(_Forwarding):
    """A method that has been unpickled."""

    def __init__(self, *recipe: object) -> None:
        vars(self)["recipe"] = recipe


class _InheritedMethod(_Forwarding, Method):
    """A method in a forked child, whose own handle is the parent's."""


def _turn_into_copies() -> None:
    _attached.clear()
    for inherited in list(shared_objects):
        if isinstance(inherited, Method):
            vars(inherited)["recipe"] = reduce_method(inherited)[1]
            inherited.__class__ = _InheritedMethod
        elif isinstance(inherited, Handle) and inherited._running.stop.alive:
            vars(inherited)["_address"] = inherited._running.address
            inherited.__class__ = _ServiceCopy
    shared_objects.clear()


os.register_at_fork(after_in_child=_turn_into_copies)
