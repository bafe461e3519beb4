"""Loading a library: starting its services, and making a class for each of them."""

import functools
import inspect
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, Literal

from . import _logs, _manifest, _native, _settings
from ._devices import Address, Running, device_for
from ._handle import FIRST_RELEASE, Service
from ._records import python_name
from ._types import Type

_PROFILES = (None, "times", "timeline")


def load(
    path: str | os.PathLike[str],
    name: str | None = None,
    *,
    device: str | None = None,
    timeout: float = 10.0,
    lease: float = 0.002,
    park_after: float = 1.0,
    spare_on_chip: int = 0,
    workers: int | None = None,
    stack_size: int | None = None,
    exclusive: bool = False,
    profile: Literal["times", "timeline"] | None = None,
    hold_gil: float = 20e-6,
    spin: bool = False,
    share: str | os.PathLike[str] | None = None,
    restore: str | os.PathLike[str] | None = None,
) -> Service:
    """Starts a service that a library exports with `dwell_gpu::export!`. The library stays loaded for good.

    Args:
        path: The library's file.
        name: The service's type, if the library has several.
        device: `cuda:N`, `sim`, `sim:GPU`, `strict:SEED`, or another service's `device`. The default is the one in
            `DWELL_DEVICE`, or else the first GPU, or else the simulator.
        timeout: Seconds that the start, a call or a control may take.
        lease: Seconds for which the service holds the GPU at a time.
        park_after: Quiet seconds after which it leaves the GPU until its next call, or `math.inf`.
        spare_on_chip: On-chip bytes for `Block::alloc`, beyond what the service's fields reserve.
        workers: The number of workers, instead of what the service asks for.
        stack_size: Bytes of stack that each lane gets for recursion, instead of 8 KiB.
        exclusive: Whether it has no leases, and never leaves the GPU of its own accord. Another library's blocking
            driver calls, such as `torch.cuda.synchronize`, then wait until it is paused or closed.
        profile: What it measures for `method_times`, or for that and `write_timeline`.
        hold_gil: Seconds for which a wait keeps the GIL, up to 0.02. Taking it back from a busy thread takes 5 ms.
        spin: Whether a wait never sleeps. By default it sleeps between looks after a millisecond.
        share: The path of a socket at which this user's other processes can `attach`. The service then pickles too.
        restore: A file from `snapshot`, whose state replaces that of `init`.
    """
    if profile not in _PROFILES:
        raise ValueError(f'`profile` is "times", "timeline" or None, not {profile!r}')
    count = _settings.count
    settings = [
        *_settings.for_waiting(timeout, hold_gil, spin),
        (_settings.LEASE, count("lease", lease, 10**6)),
        (_settings.PARK_AFTER, count("park_after", park_after, 10**6)),
        (_settings.SPARE_ON_CHIP, count("spare_on_chip", spare_on_chip)),
        *([] if workers is None else [(_settings.WORKERS, count("workers", workers))]),
        *([] if stack_size is None else [(_settings.STACK_SIZE, count("stack_size", stack_size))]),
        (_settings.EXCLUSIVE, bool(exclusive)),
        (_settings.PROFILE, _PROFILES.index(profile)),
    ]
    named = {_settings.SHARE: share, _settings.RESTORE: restore}
    paths = {key: os.path.abspath(value) for key, value in named.items() if value is not None}
    path, opened = os.path.abspath(path), device_for(device)
    _logs.follow_logger()
    handle, manifest = _native.start(opened.handle, path, name, settings, list(paths.items()))
    parsed = _manifest.parse(manifest)
    socket = paths.get(_settings.SHARE)
    address = Address(socket, timeout, hold_gil, spin, parsed.identity, as_first_release=True) if socket else None
    service: Service = _classes(path)[parsed.name]._adopt(Running(handle, opened, timeout, hold_gil, address), parsed)
    return service


def classes(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The classes of a library's services, structs and enums, by name. Calling a service's starts it, as `load` does.

    A module that runs `globals().update(dwell.classes(path))` is what `cargo dwell stub` describes. Of two types with
    one name, the second gets `_2`.
    """
    return dict(_classes(os.path.abspath(path)))


def services_in(path: str | os.PathLike[str]) -> list[_manifest.Manifest]:
    return _parse_all(_native.manifests(os.path.abspath(path)))


def _parse_all(text: str) -> list[_manifest.Manifest]:
    """The manifests in a text, by name. A raw kernel has nothing to call, and is left out."""
    texts = re.split("^(?=service )", text, flags=re.MULTILINE)[1:]
    manifests = (_manifest.parse(text, as_first_release=False) for text in texts)
    return sorted((manifest for manifest in manifests if not manifest.is_raw), key=lambda manifest: manifest.name)


@functools.cache
def _classes(path: str) -> dict[str, Any]:
    return classes_in_manifests(_native.manifests(path), path)


@functools.cache
def classes_in_manifests(text: str, path: str) -> dict[str, Any]:
    """`path` is that of their library, or empty for a service in another process."""
    services = _parse_all(text)
    found: dict[str, Any] = {manifest.name: None for manifest in services}
    names: dict[type, str] = {}
    for manifest in services:
        used = [own for travelling in manifest.types.values() for own in _classes_in(travelling)]
        for own in used:
            if own not in names:
                numbered = (own.__name__ + f"_{number}" * (number > 1) for number in range(1, len(found) + 2))
                names[own] = next(name for name in numbered if name not in found)
                found[names[own]] = own
        found[manifest.name] = _service_class(path, manifest, {names[own]: own for own in used})
    return found


def _classes_in(own: Type) -> Iterator[type]:
    """The classes of a type's fields, and then its own."""
    for member in own.members:
        yield from _classes_in(member.type)
    yield from filter(None, [own.record, own.variants])


def _service_class(path: str, manifest: _manifest.Manifest, types: dict[str, type]) -> type:
    def __new__(cls: type[Service], /, **settings: Any) -> Service:
        """Starts the service. The settings are those of `dwell.load`."""
        running = load(path, manifest.name, **settings)._running
        running.address = running.address and replace(running.address, as_first_release=False)
        return cls._adopt(running, manifest)

    shown = (signature for signature in manifest.methods.values() if signature.name not in FIRST_RELEASE)
    methods = {python_name(own.name): _for_help(own) for own in shown if not own.name.startswith("_")}
    about = {"__doc__": manifest.doc or f"The service `{manifest.name}`.", "__module__": "dwell"}
    own = {"__new__": __new__, "_library": path, "_expected": manifest}
    return type(manifest.name, (Service,), {**types, **methods, **about, **own})


def _for_help(signature: _manifest.Signature) -> Callable[..., object]:
    """What stands for a method in its class. A running service's own `Method` hides it."""

    def method(self: Service, /, *values: object, **named: object) -> object:
        return self.methods[signature.name](*values, **named)

    own = signature.for_inspect
    receiver = inspect.Parameter("self", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    method.__name__ = method.__qualname__ = python_name(signature.name)
    method.__doc__ = signature.doc
    vars(method)["__signature__"] = own.replace(parameters=[receiver, *own.parameters.values()])
    return method
