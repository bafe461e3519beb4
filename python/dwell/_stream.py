"""The values that a flow sends to its caller."""

import asyncio
from collections.abc import Hashable
from contextlib import suppress
from typing import Generic, NoReturn, Self, TypeVar

from . import _asyncio, _native
from ._errors import CancelledError, TimedOutError

T = TypeVar("T", covariant=True)
R = TypeVar("R", covariant=True)


class Stream(Generic[T, R]):
    """The values that a flow sends through its `Sender`. It is an iterator, and an asynchronous one too.

    The flow runs up to 64 values ahead, and the timeout applies to each. Closing or dropping the stream cancels it.
    If the flow fails, or returns an `Err`, the exception comes after the last value.
    """

    def __init__(
        self, request: _native.Request, item: _native.Form, queue: Hashable, name: str, timeout: float
    ) -> None:
        self._item, self._queue, self._name, self._timeout = item, queue, name, timeout
        self._ticket = request.try_send()
        self._unsent = None if self._ticket else request
        """If all the places for flows are taken, the first read sends the request."""
        self._polled: list[T] | None = None
        """What a poll has found. It waits here, so that it is not lost if the task is cancelled."""
        self._reply: list[R] = []
        self._error: Exception = CancelledError(f"the stream of `{name}` was closed before its end")

    def finish(self) -> R:
        """Waits for the flow's end, and gives its reply. Values that have not been read are dropped."""
        for _ in self:
            pass
        return self._outcome()

    async def finish_async(self) -> R:
        """As `finish`, under asyncio. Cancelling the task cancels the flow."""
        with self:
            async for _ in self:
                pass
        return self._outcome()

    def cancel(self) -> None:
        """Cancels the flow, and waits until it and its children have ended."""
        with self, suppress(CancelledError):
            if self._ticket:
                self._ticket.cancel()
                if not self._ticket.is_ready(self._timeout):
                    raise TimedOutError(f"`{self._name}` did not end within {self._timeout:g}s of its cancellation")
                for _ in self:
                    pass

    def close(self) -> None:
        """Cancels the flow, unless it has ended, and does not wait."""
        if self._ticket:
            self._ticket.cancel()
        self._ticket = self._unsent = self._polled = None

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"the stream of `{self._name}` cannot be pickled; make a list of its values")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> T:
        if request := self._unsent:
            self._unsent = None
            self._ticket = request.send()
        self._poll(self._timeout)
        for value in self._take():
            return value
        raise StopIteration

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        if request := self._unsent:
            try:
                self._ticket = await _asyncio.send(request, self._queue, self._name, self._timeout)
            except asyncio.CancelledError:
                self.close()
                raise
            finally:
                self._unsent = None
        await _asyncio.until(lambda: self._poll(0), self._timeout)
        for value in self._take():
            return value
        raise StopAsyncIteration

    def _poll(self, timeout: float) -> bool:
        """Whether there is a value, or will be none."""
        if self._ticket and self._polled is None:
            self._polled = self._ticket._next(self._item, timeout)
        return self._polled is not None or not self._ticket

    def _take(self) -> list[T]:
        """The value that has been polled. If there is none, the stream has ended or its time is up."""
        values, self._polled = self._polled, None
        if not values and (ticket := self._ticket):
            self._ticket = None
            try:
                if values is None:
                    ticket.cancel()
                    raise TimedOutError(
                        f"`{self._name}` sent nothing within {self._timeout:g}s, and is being cancelled"
                    )
                self._reply.append(ticket.wait())
            except Exception as error:
                self._error = error
                raise
        return values or []

    def _outcome(self) -> R:
        if not self._reply:
            raise self._error
        return self._reply[0]
