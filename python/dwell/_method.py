"""One method of a running service, and the ways to call it."""

import sys
from collections.abc import Callable, Coroutine, Generator
from dataclasses import replace
from typing import Any, Self, cast

import numpy as np

from . import _asyncio, _native
from ._arguments import Conversion, bind, require_on_host
from ._buffer import Buffer
from ._devices import Running, shared_objects
from ._errors import HandlerError, naming
from ._layouts import as_reply
from ._manifest import Field, Signature
from ._records import python_name
from ._stream import Stream
from ._types import Array, Type, count_items, flat_bytes


def _form(field: Field) -> _native.Form:
    """An inline run of packed vectors is a run of their numbers."""
    own = field.type
    is_flat = field.kind == "slice" and own.is_packed
    return (replace(own, size=own.dtype.itemsize, shape=()) if is_flat else own).form


class Method(_native.Method):
    """A method of a running service, which it keeps running. Calling it waits for the reply."""

    _service: Running
    _signature: Signature
    _timeout: float
    _expire_after: float | None

    @classmethod
    def _make(
        cls, service: Running, signature: Signature, timeout: float | None = None, expire_after: float | None = None
    ) -> Self:
        fields = list(signature.arguments)
        if signature.sender:
            fields.insert(*signature.sender)
        parameters = [(sys.intern(python_name(own.name)), own.kind, _form(own)) for own in fields]
        reply = None if signature.reply.kind == "keep" else as_reply(signature.reply.type).form
        error = as_reply(signature.error).form if signature.error else None
        method = (cast(type[Self], _StreamingMethod) if signature.sender else cls)(
            service.handle, signature.name, parameters, reply, error, (timeout, expire_after, service.hold_gil)
        )
        method._service, method._signature, method._expire_after = service, signature, expire_after
        method._timeout = service.timeout if timeout is None else timeout
        vars(method).update(__name__=signature.name, __doc__=signature.doc, __signature__=signature.for_inspect)
        if service.address:
            shared_objects.add(method)
        return method

    def options(self, *, timeout: float | None = None, expire_after: float | None = None) -> Self:
        """The same method with other limits, for one call or to keep. What is left out stays as it is.

        Args:
            timeout: Seconds that each wait may take, instead of the service's timeout.
            expire_after: Seconds within which a request must start. Otherwise it never runs: see `ExpiredError`.
        """
        timeout = self._timeout if timeout is None else timeout
        expire_after = self._expire_after if expire_after is None else expire_after
        return self._make(self._service, self._signature, timeout, expire_after)

    def call_async(self, /, *values: Any, **named: Any) -> Coroutine[Any, Any, Any]:
        """Calls the method under asyncio. Other tasks run while it waits for room in the ring, and for its reply."""
        return _asyncio.call(self._prepare(*values, **named), self._queue, self._signature.name, self._timeout)

    def map(self, /, *values: Any, **named: Any) -> Any:
        """Calls a method that takes and returns only values once for each of many items, and gives an array of replies.

        Each argument is an array with a further first axis, or one value for all the items. This is the fastest way to
        call a lane handler. If an item fails, the `HandlerError` is that of the first, and has all the replies.
        """
        signature = self._signature
        reply, error = signature.reply.type, signature.error
        senders = signature.sender[1:] if signature.sender else ()
        if others := [field for field in (*signature.arguments, *senders, signature.reply) if field.kind != "value"]:
            raise TypeError(f"{signature} cannot be mapped, since `{others[0]}` is not a plain value")
        if self._expire_after is not None:
            raise TypeError("the items of `map` cannot expire")
        columns = {}
        for field, value in bind(signature, values, named):
            with naming(f"argument `{field.name}` of `{signature.name}`"):
                require_on_host(value)
                columns[field.name] = field.type.to_column(value, may_be_many=True)
        with naming(f"`{signature.name}.map`"):
            count = count_items(columns)
        if error:
            replies = np.empty(count, [("value", reply.whole_dtype), ("error", error.whole_dtype), ("failed", "?")])
        else:
            replies = np.empty((count, *reply.shape), reply.dtype)
        room = flat_bytes(replies) if replies.nbytes else np.empty(0, np.uint8)
        self._map([flat_bytes(column) for column, _ in columns.values()], count, room)
        if error:
            return self._values(replies, error) if reply.size or replies["failed"].any() else None
        return replies if reply.size else None

    def _values(self, replies: Array, error: Type) -> Array:
        """The values among the replies of a method that returns a `Result`."""
        failed = np.flatnonzero(replies["failed"])
        if not len(failed):
            return np.ascontiguousarray(replies["value"])
        value = as_reply(error).from_bytes(replies["error"][failed[:1]].tobytes())
        failure = self._failure(value, f" for item {failed[0]}; {len(failed)} of {len(replies)} items failed")
        failure.replies = replies
        raise failure

    @property
    def _queue(self) -> tuple[int, str]:
        return self._service.handle, self._signature.name

    def _convert(self, /, *values: object, **named: object) -> tuple[list[Any], Callable[[], None]]:
        conversion = Conversion(self._service.device, self._signature, bind(self._signature, values, named))
        return conversion.arguments, conversion.copy_back

    def _fetch(self, reply: bytes) -> Array:
        """A copy of the buffer that the method has returned."""
        handle, element = int.from_bytes(reply, sys.byteorder), self._signature.reply.type
        # The first release gave such a type's bytes.
        element = Type.parse(element.spelling, element.size) if element.was_bytes and element.has_numbers else element
        shape = (_native.locate(handle)[1] // element.size, *element.shape)
        return Buffer._adopt(handle, self._service.device, element.dtype, shape).read()

    def _failure(self, value: object, detail: str = "") -> HandlerError:
        name, error = self._signature.name, self._signature.error
        is_named = error is None or type(value) in (error.record, error.variants)
        shown = repr(value) if is_named or error is None else f"the {error.spelling} {value!r}"
        return HandlerError(f"`{name}` returned {shown}{detail}", value)

    def _await(self, ticket: _native.Ticket[Any]) -> Generator[Any, None, Any]:
        return _asyncio.reply(ticket, self._timeout).__await__()

    def __get__(self, *_: object) -> Self:
        """With this, `help` and `inspect` take it for a function."""
        return self

    def __copy__(self) -> Self:
        """Without this, `copy.copy` would pickle it."""
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        from ._sharing import reduce_method

        return reduce_method(self)

    def __repr__(self) -> str:
        return f"<dwell method {self._signature}>"


class _StreamingMethod(Method):
    """A flow that has a `Sender`. Calling it gives a `Stream`, and the other ways to call it drop the items."""

    def __call__(self, /, *values: Any, **named: Any) -> Stream[Any, Any]:
        assert self._signature.sender
        item = as_reply(self._signature.sender[1].type).form
        return Stream(self._prepare(*values, **named), item, self._queue, self._signature.name, self._timeout)

    def call_async(self, /, *values: Any, **named: Any) -> Coroutine[Any, Any, Any]:
        return self(*values, **named).finish_async()
