"""Loading a library: starting its services, and making a class for each of them."""

import functools
import inspect
import math
import os
import re
from collections.abc import Callable, Iterator
from typing import Any, Literal

from . import _logs, _manifest, _native
from ._devices import Running, open_device
from ._handle import FIRST_RELEASE, Service
from ._records import python_name
from ._types import Type

# The keys of the settings in dwell.h.
_TIMEOUT, _LEASE, _PARK_AFTER, _SPARE_ON_CHIP, _WORKERS, _STACK_SIZE, _EXCLUSIVE, _PROFILE, _SPIN = range(1, 10)
_MOST = 2**64 - 1
_PROFILES = (None, "times", "timeline")
_LONGEST_HOLD = 0.02
"""Signals are looked for this often, and only once the GIL has gone."""


def _count(name: str, value: float, scale: int = 1) -> int:
    if not isinstance(value, int | float):
        raise TypeError(f"`{name}` must be a number, not {type(value).__name__}")
    if not value >= 0:
        raise ValueError(f"`{name}` must be 0 or more, not {value}")
    return math.ceil(min(value * scale, _MOST))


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
) -> Service:
    """Starts a service that a library exports with `dwell_gpu::export!`. The library stays loaded for good.

    Args:
        path: The library's file.
        name: The service's type, if the library has several.
        device: `cuda:N`, `sim`, `sim:GPU` or `strict:SEED`. The default is the one in `DWELL_DEVICE`, or else the
            first GPU, or else the simulator.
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
    """
    if profile not in _PROFILES:
        raise ValueError(f'`profile` is "times", "timeline" or None, not {profile!r}')
    if _count("hold_gil", hold_gil, 10**6) > _LONGEST_HOLD * 10**6:
        raise ValueError(f"`hold_gil` must be {_LONGEST_HOLD} at most, not {hold_gil}")
    settings = [
        (_TIMEOUT, _count("timeout", timeout, 10**6)),
        (_LEASE, _count("lease", lease, 10**6)),
        (_PARK_AFTER, _count("park_after", park_after, 10**6)),
        (_SPARE_ON_CHIP, _count("spare_on_chip", spare_on_chip)),
        *([] if workers is None else [(_WORKERS, _count("workers", workers))]),
        *([] if stack_size is None else [(_STACK_SIZE, _count("stack_size", stack_size))]),
        (_EXCLUSIVE, bool(exclusive)),
        (_PROFILE, _PROFILES.index(profile)),
        (_SPIN, bool(spin)),
    ]
    path, opened = os.path.abspath(path), open_device(device)
    _logs.follow_logger()
    handle, manifest = _native.start(opened.handle, path, name, settings)
    running = Running(handle, opened, timeout, hold_gil)
    parsed = _manifest.parse(manifest)
    service: Service = _classes(path)[parsed.name]._adopt(running, parsed)
    return service


def classes(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The classes of a library's services, structs and enums, by name. Calling a service's starts it, as `load` does.

    A module that runs `globals().update(dwell.classes(path))` is what `cargo dwell stub` describes. Of two types with
    one name, the second gets `_2`.
    """
    return dict(_classes(os.path.abspath(path)))


@functools.cache
def _classes(path: str) -> dict[str, Any]:
    texts = re.split("^(?=service )", _native.manifests(path), flags=re.MULTILINE)[1:]
    manifests = (_manifest.parse(text, as_first_release=False) for text in texts)
    services = sorted((manifest for manifest in manifests if not manifest.is_raw), key=lambda manifest: manifest.name)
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
        return cls._adopt(load(path, manifest.name, **settings)._running, manifest)

    shown = (signature for signature in manifest.methods.values() if signature.name not in FIRST_RELEASE)
    methods = {python_name(own.name): _for_help(own) for own in shown if not own.name.startswith("_")}
    about = {"__doc__": manifest.doc or f"The service `{manifest.name}`.", "__module__": "dwell"}
    return type(manifest.name, (Service,), {**types, **methods, **about, "__new__": __new__, "_library": path})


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
