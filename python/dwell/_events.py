"""Receiving a service's events."""

import contextlib
import weakref
from dataclasses import dataclass
from typing import Generic, Self, TypeVar

from . import _asyncio, _native
from ._devices import Running
from ._errors import StoppedError, TimedOutError
from ._types import Type

T = TypeVar("T", covariant=True)


@dataclass(frozen=True, slots=True)
class Event(Generic[T]):
    """One event."""

    sequence: int
    """How many events the service emitted before it, lost ones included."""
    value: T
    """What the handler emitted."""


class Receiver(Generic[T]):
    """The one reader of a service's events, which `events` gives. It is an iterator, and an asynchronous one too.

    Both end when the service or the receiver is closed. A wait that is too long raises `TimedOutError`, and the
    receiver can go on after that.
    """

    def __init__(self, service: Running, event: Type, handler_waits: bool, timeout: float) -> None:
        self._service = service
        self._form = event.form
        self._timeout = timeout
        self._next: Event[T] | None = None
        """An event that a poll has found. It waits here, so that it is not lost if the task is cancelled."""
        self._handle = _native.listen(service.handle, handler_waits)
        self._unlisten = weakref.finalize(self, _native.unlisten, self._handle)

    def receive(self, timeout: float | None = None) -> Event[T]:
        """Waits for the next event. Once the service has ended and none is left, it raises what ended that."""
        if event := self._next:
            self._next = None
            return event
        if not self._unlisten.alive:
            raise StoppedError("the receiver has been closed")
        return Event(*_native.receive(self._handle, self._form, self._timeout if timeout is None else timeout))

    def try_receive(self) -> Event[T] | None:
        """The next event, if it has come."""
        with contextlib.suppress(TimedOutError):
            return self.receive(0)
        return None

    @property
    def lost(self) -> int:
        """How many events have been lost so far. The gaps in the sequence numbers say which."""
        return _native.events_lost(self._handle)

    def close(self) -> None:
        """Lets the service have another receiver."""
        self._unlisten()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Event[T]:
        try:
            return self.receive()
        except StoppedError:
            raise StopIteration from None

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event[T]:
        try:
            await _asyncio.until(self._has_event, self._timeout)
            return _asyncio.after_waiting(lambda: self.receive(0), self._timeout)  # type: ignore[no-any-return]
        except StoppedError:
            raise StopAsyncIteration from None

    def _has_event(self) -> bool:
        self._next = self._next or self.try_receive()
        return self._next is not None
