"""Starting and closing a service."""

import contextlib
import math
import os
import types
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Self

from . import _manifest, _method, _native
from ._buffers import open_device, release_lingering
from ._errors import ForkedError, PanicError

# The keys of the settings in dwell.h.
_TIMEOUT, _LEASE, _PARK_AFTER, _SPARE_ON_CHIP, _WORKERS, _STACK_SIZE = range(1, 7)
_MOST = 2**64 - 1


class Service:
    """A running service, which `load` gives. Each of its methods is an attribute, and any thread may call it."""

    name: str
    """The name of the service's type."""
    device: str
    """The GPU's name, or "the simulator"."""
    methods: Mapping[str, Callable[..., Any]]
    """Every method by its name, also one that an attribute of this class hides."""

    def __init__(self, running: _method.Running, manifest: str) -> None:
        self._running, self.device = running, running.device.name
        self.name, signatures = _manifest.parse(manifest)
        self.methods = types.MappingProxyType(
            {signature.name: _method.make(running, signature) for signature in signatures}
        )
        for name, method in self.methods.items():
            if not hasattr(self, name):
                setattr(self, name, method)

    # At run time this would slow every look-up.
    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Callable[..., Any]: ...

    def close(self) -> None:
        """Stops the service, and waits for its running handler. Closing it again does nothing."""
        if self._running.stop.detach():
            # A call has raised any panic that a caller could see. A forked child has nothing to stop.
            with contextlib.suppress(PanicError, ForkedError):
                _native.stop(self._running.handle, True)
        release_lingering()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        """An exception is not held up by a handler that is still running."""
        if kind is not None:
            self._running.stop()
        self.close()

    def __repr__(self) -> str:
        return f"<dwell service {self.name} on {self.device}>"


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
) -> Service:
    """Starts a service that a library exports with `dwell_gpu::export!`. The library stays loaded for good.

    Args:
        path: The library's file.
        name: The service's type, if the library has several.
        device: `cuda:N`, `sim`, `sim:GPU` or `strict:SEED`. The default is the one in `DWELL_DEVICE`, or else the
            first GPU, or else the simulator.
        timeout: Seconds that the start, a call or `close` may take.
        lease: Seconds for which the service holds the GPU at a time.
        park_after: Quiet seconds after which it leaves the GPU until its next call, or `math.inf`.
        spare_on_chip: On-chip bytes for `Block::alloc`, beyond what the service's fields reserve.
        workers: The number of workers, instead of what the service asks for.
        stack_size: Bytes of stack that each lane gets for recursion, instead of 8 KiB.
    """
    settings = [
        (_TIMEOUT, _count("timeout", timeout, 10**6)),
        (_LEASE, _count("lease", lease, 10**6)),
        (_PARK_AFTER, _count("park_after", park_after, 10**6)),
        (_SPARE_ON_CHIP, _count("spare_on_chip", spare_on_chip)),
        *([] if workers is None else [(_WORKERS, _count("workers", workers))]),
        *([] if stack_size is None else [(_STACK_SIZE, _count("stack_size", stack_size))]),
    ]
    opened = open_device(device)
    handle, manifest = _native.start(opened.handle, os.path.abspath(path), name, settings)
    return Service(_method.Running(handle, opened), manifest)
