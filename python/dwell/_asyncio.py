"""Waiting under asyncio. The device cannot interrupt the host, so the event loop itself polls. No thread is needed."""

import asyncio
import math
import threading
import time
from collections.abc import Callable, Hashable
from typing import Any

from . import _native
from ._errors import TimedOutError

_EAGER = 0.001
"""Seconds after the last news for which the loop polls at every turn. From then on it polls once in that time."""
_STREAK = 128
"""How many waits in a row may end at once. The next lets other tasks run."""


class _Queue:
    """The calls of one method that wait for room in the ring. Only the first tries, so they keep their order."""

    def __init__(self) -> None:
        self.turn = asyncio.Lock()
        self.calls = 0
        self.moved_at = time.monotonic()


class _Poller:
    """Polls for all the tasks of one event loop."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self.waiting: dict[asyncio.Future[bool], tuple[Callable[[], object], float]] = {}
        self.queues: dict[Hashable, _Queue] = {}
        self.streak = 0
        self._news_at = 0.0
        self._next: asyncio.Handle | None = None

    def until(self, is_over: Callable[[], object], timeout: float) -> asyncio.Future[bool]:
        """Ends with `True` once `is_over()` holds, with `False` after the timeout, or with what that raises."""
        future: asyncio.Future[bool] = self.loop.create_future()
        self.streak = 0
        self._news_at = time.monotonic()
        self.waiting[future] = is_over, self._news_at + timeout
        if self._next is None or isinstance(self._next, asyncio.TimerHandle):
            if self._next:
                self._next.cancel()
            self._next = self.loop.call_soon(self._poll)
        return future

    def _poll(self) -> None:
        now = time.monotonic()
        for future, (is_over, deadline) in list(self.waiting.items()):
            try:
                if not future.done() and ((found := bool(is_over())) or now >= deadline):
                    future.set_result(found)
            except Exception as error:
                future.set_exception(error)
            if future.done():
                del self.waiting[future]
                self._news_at = now
        if not self.waiting:
            self._next = None
        elif now - self._news_at < _EAGER:
            self._next = self.loop.call_soon(self._poll)
        else:
            self._next = self.loop.call_later(_EAGER, self._poll)


_threads = threading.local()


def _poller() -> _Poller:
    loop = asyncio.get_running_loop()
    poller: _Poller | None = getattr(_threads, "poller", None)
    if poller is None or poller.loop is not loop:
        poller = _threads.poller = _Poller(loop)
    return poller


async def until(is_over: Callable[[], object], timeout: float) -> bool:
    """Polls until `is_over()` holds, and says whether it did so in time."""
    poller = _poller()
    poller.streak += 1
    return poller.streak < _STREAK and bool(is_over()) or await poller.until(is_over, timeout)


async def call(request: _native.Request, method: Hashable, name: str, timeout: float) -> Any:
    """Sends a request, and gives its reply. Calls with an equal `method` wait for room in one queue."""
    poller = _poller()
    ticket = None if poller.queues and method in poller.queues else request.try_send()
    return await reply(ticket or await _send_in_turn(poller, request, method, name, timeout), timeout, poller)


async def send(request: _native.Request, method: Hashable, name: str, timeout: float) -> _native.Ticket[Any]:
    """Sends a request that has found the ring full."""
    return await _send_in_turn(_poller(), request, method, name, timeout)


async def _send_in_turn(
    poller: _Poller, request: _native.Request, method: Hashable, name: str, timeout: float
) -> _native.Ticket[Any]:
    """The timeout runs only while the queue stands still, so any number of calls can be gathered."""
    queue = poller.queues.get(method) or poller.queues.setdefault(method, _Queue())
    came_at = time.monotonic()
    sent: list[_native.Ticket[Any]] = []

    def try_send() -> bool:
        sent.extend(filter(None, [request.try_send()]))
        return bool(sent)

    queue.calls += 1
    try:
        async with queue.turn:
            time_left = max(came_at, queue.moved_at) + timeout - time.monotonic()
            if not (try_send() or await poller.until(try_send, time_left)):
                error = TimedOutError(f"`{name}` found no room within {timeout:g} s; the request never ran")
                error.never_ran = True
                raise error
            queue.moved_at = time.monotonic()
            return sent[0]
    except asyncio.CancelledError:
        for ticket in sent:
            ticket.cancel()
        raise
    finally:
        queue.calls -= 1
        if not queue.calls:
            del poller.queues[method]


async def reply(ticket: _native.Ticket[Any], timeout: float, poller: _Poller | None = None) -> Any:
    """Gives a ticket's reply. Cancelling the task cancels a flow."""
    poller = poller or _poller()
    poller.streak += 1
    # A turn of the loop takes longer than a short call does, so a task that waits alone first spins.
    if poller.streak < _STREAK and (ticket.is_ready() if poller.waiting else ticket._spin()):
        return ticket.wait()
    questions = -1

    def has_news() -> bool:
        return ticket.is_ready() or ticket._questions != questions

    try:
        # As in a blocking call, each question to a callback starts the timeout afresh.
        while questions != (questions := ticket._questions) and await poller.until(has_news, timeout):
            pass
    except asyncio.CancelledError:
        ticket.cancel()
        raise
    return after_waiting(lambda: ticket.wait(0), timeout)


def after_waiting(take: Callable[[], Any], timeout: float) -> Any:
    """Takes a result with no further wait. A timeout's message then gets the time that was waited here."""
    try:
        return take()
    except TimedOutError as error:
        if timeout < math.inf:
            error.args = (str(error).replace("within 0ns", f"within {timeout:g}s"),)
        raise
