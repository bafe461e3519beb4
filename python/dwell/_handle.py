"""A running service, and its controls."""

import contextlib
import os
import types
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self, TypedDict, Unpack

from . import _native
from ._buffer import release_lingering
from ._devices import DeviceName, Running, shared_objects
from ._errors import ForkedError, PanicError
from ._events import Receiver
from ._manifest import Manifest
from ._method import Method
from ._records import python_name

FIRST_RELEASE = ("name", "device", "methods", "close")
"""The attributes that hide a service's method of the same name. A method hides any other."""


@dataclass(frozen=True)
class Stats:
    """What a service has done so far."""

    requests: int
    """Requests sent, by all threads."""
    queued: int
    """Requests whose reply has not come. A blocking call counts once it has taken some tens of microseconds."""
    leases: int
    """Leases begun. Each but the first follows a hand-off."""
    last_pause: float
    """Seconds between the last two leases in which no request could be served."""
    parks: int
    """How often it has been parked for being idle."""
    resident: bool
    """Whether a lease is running or queued."""
    workers: int
    """Its worker blocks."""
    lost_log_lines: int
    """Log lines that found the log full."""


@dataclass(frozen=True)
class MethodTime:
    """What one method has cost."""

    requests: int
    """The requests served."""
    time: float
    """Their seconds on the device."""


class Settings(TypedDict, total=False):
    """The keywords of `load`, for type checkers."""

    device: str | None
    timeout: float
    lease: float
    park_after: float
    spare_on_chip: int
    workers: int | None
    stack_size: int | None
    exclusive: bool
    profile: Literal["times", "timeline"] | None
    hold_gil: float
    spin: bool
    share: str | os.PathLike[str] | None
    restore: str | os.PathLike[str] | None


class AttachSettings(TypedDict, total=False):
    """The keywords of `attach`, for type checkers."""

    timeout: float
    hold_gil: float
    spin: bool


class Handle:
    """The controls of a running service. Any thread may use them.

    A method of the service's own hides a control of the same name. `dwell.Handle.stats(service)` still reaches that.
    In an attached process, all but `stats`, `method_times` and `close` raise `SharingError`.
    """

    name: str
    """The name of the service's type."""
    device: str
    """The GPU's name, or "the simulator". As the `device` of a buffer, it stands for the service's own."""
    methods: Mapping[str, Method]
    """Every method by its name, also one that an attribute hides."""
    _library: ClassVar[str]
    _expected: ClassVar[Manifest]
    _manifest: Manifest
    _running: Running
    _is_copy = False
    """Whether it has come from pickling or forking. All such copies in a process have one attachment between them."""

    # Each service's own class has this.
    if TYPE_CHECKING:

        def __new__(cls, **settings: Unpack[Settings]) -> Self: ...

    @classmethod
    def attach(cls, path: str | os.PathLike[str], **settings: Unpack[AttachSettings]) -> Self:
        """As `dwell.attach`, for a service's own class. It refuses a service whose methods or types differ."""
        from ._sharing import attach_as

        if not hasattr(cls, "_expected"):
            raise TypeError("this is no service's own class; use `dwell.attach`")
        return cls._adopt(attach_as(cls._expected, path, **settings), cls._expected)

    @classmethod
    def _adopt(cls, running: Running, manifest: Manifest) -> Self:
        service = object.__new__(cls)
        service._running, service._manifest = running, manifest
        service.name, service.device = manifest.name, DeviceName(running.device)
        methods = {name: Method._make(running, signature) for name, signature in manifest.methods.items()}
        service.methods = types.MappingProxyType(methods)
        for name, method in methods.items():
            if name not in (*FIRST_RELEASE, "_running", "_manifest", "_library", "_adopt", "_restart"):
                vars(service).update({name: method, python_name(name): method})
        if running.address:
            shared_objects.add(service)
        return service

    def events(self, overflow: Literal["wait", "lose"] = "wait", *, timeout: float | None = None) -> Receiver[Any]:
        """The receiver of the service's events, of which there can be one at a time.

        Args:
            overflow: What a handler does when the ring is full: wait for the receiver, or count its events as lost.
            timeout: Seconds that the wait for each event may take, or `math.inf`, instead of the service's timeout.
        """
        if overflow not in ("wait", "lose"):
            raise ValueError(f'`overflow` is "wait" or "lose", not {overflow!r}')
        if self._manifest.event is None:
            raise TypeError(f"`{self.name}` emits no events")
        timeout = self._running.timeout if timeout is None else timeout
        return Receiver(self._running, self._manifest.event, overflow == "wait", timeout)

    def pause(self) -> None:
        """Takes the service off the GPU with its state saved, and waits until it has left. Calls wait for `resume`."""
        _native.pause(self._running.handle)

    def resume(self) -> None:
        """Lets a paused service serve again."""
        _native.resume(self._running.handle)

    def restart(self) -> Self:
        """Ends the service if it has not ended, and gives a new one from `init`, with its settings and its latest code.

        This one keeps raising the error that ended it.
        """
        return self._restart(None)

    def snapshot(self, path: str | os.PathLike[str]) -> None:
        """Saves the service's state to a file, as it is between two requests. It first waits for running flows to end.

        The file is replaced in one step, so it is always a whole snapshot. `load` takes it as `restore`, on any device.
        """
        _native.snapshot(self._running.handle, os.fspath(path))

    def restart_from(self, snapshot: str | os.PathLike[str]) -> Self:
        """As `restart`, with the state in a snapshot. If that does not suit the service, this one goes on."""
        return self._restart(os.fspath(snapshot))

    def _restart(self, snapshot: str | None) -> Self:
        old = self._running
        handle = _native.restart(old.handle, snapshot)
        address = old.address and replace(old.address, run=uuid.uuid4())
        return self._adopt(Running(handle, old.device, old.timeout, old.hold_gil, address), self._manifest)

    def upgrade(self, path: str | os.PathLike[str] | None = None, name: str | None = None) -> None:
        """Replaces the service's code, and keeps its state and its queued requests.

        The new code must have the same methods, types and state, or the old code goes on.

        Args:
            path: A library, or on a GPU a `.dwell` file. The default is the file now in the place of its own library.
            name: The service's type in the library, if that is not its present name.
        """
        path = os.path.abspath(path or self._library)
        _native.upgrade(self._running.handle, path, path.endswith(".dwell"), name)

    def stats(self) -> Stats:
        """What the service has done so far. In an attached process it fails once the service has ended."""
        requests, queued, leases, pause, parks, resident, workers, lost = _native.stats(self._running.handle)
        return Stats(requests, queued, leases, pause / 1e9, parks, bool(resident), workers, lost)

    def method_times(self) -> dict[str, MethodTime]:
        """Each method's time on the device. All are zero unless the service was loaded with a `profile`."""
        times = {name: _native.method_time(self._running.handle, name) for name in self.methods}
        return {name: MethodTime(requests, nanoseconds / 1e9) for name, (requests, nanoseconds) in times.items()}

    def write_timeline(self, path: str | os.PathLike[str]) -> None:
        """Writes the last million calls and hand-offs as JSON that Perfetto opens. It needs `profile="timeline"`."""
        _native.write_timeline(self._running.handle, os.fspath(path))

    def close(self) -> None:
        """Stops the service, and waits for its running handler. Closing it again does nothing.

        In an attached process it only detaches, and on a copy from pickling or forking it does nothing.
        """
        if not self._is_copy and self._running.stop.detach():
            # A call has raised any panic that a caller could see. A forked child has nothing to stop.
            with contextlib.suppress(PanicError, ForkedError):
                _native.stop(self._running.handle, True)
        release_lingering()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        """An exception is not held up by a handler that is still running."""
        if kind is not None and not self._is_copy:
            self._running.stop()
        self.close()

    def __copy__(self) -> Self:
        """Without this, `copy.copy` would pickle it."""
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """A shared service pickles, and its copy attaches when it is first used."""
        from ._sharing import reduce_service

        return reduce_service(self)

    def __repr__(self) -> str:
        return f"<dwell service {self.name} on {self.device}>"


class Service(Handle):
    """A running service, which `load` gives. Its methods are attributes, and so are the classes of its types."""

    # At run time this would slow every look-up.
    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...
