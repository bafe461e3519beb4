"""Converting a call's arguments that are not exactly right, or saying what is wrong with them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from . import _foreign, _native
from ._buffer import Buffer
from ._devices import Device
from ._errors import CallbackError, naming
from ._manifest import Field, Signature
from ._records import python_name
from ._types import Array, flat_bytes

Answerer = tuple[Callable[[bytes], bytes | int], int, int]
"""A function from a question's bytes to an answer's bytes or an error code, and the sizes of the two."""


def bind(signature: Signature, values: tuple[object, ...], named: dict[str, object]) -> list[tuple[Field, object]]:
    """Matches values with parameters. Keywords that name none can be the fields of the last, if it is a struct."""
    fields = signature.arguments
    if len(values) > len(fields):
        raise TypeError(f"{signature} takes {len(fields)} arguments, and was given {len(values)}")
    named = {python_name(name): value for name, value in named.items()}
    rest = [python_name(field.name) for field in fields[len(values) :]]
    unused = {name: named.pop(name) for name in list(named) if name not in rest}
    if unused and rest and rest[-1] not in named:
        last = fields[-1]
        if last.kind == "value" and last.type.record and not last.type.shape:
            named[rest[-1]], unused = unused, {}
    for problem, names in (("has no use for", list(unused)), ("needs", [name for name in rest if name not in named])):
        if names:
            raise TypeError(f"{signature} {problem} {', '.join(f'`{name}`' for name in names)}")
    return list(zip(fields, [*values, *(named[name] for name in rest)], strict=True))


def require_on_host(value: object) -> None:
    if not (isinstance(value, Buffer) and value.is_mapped) and _foreign.on_gpu(value):
        raise TypeError("it travels inline, so it must be on the host")


class Conversion:
    """The arguments of one call, as the native half takes them."""

    def __init__(self, device: Device, signature: Signature, bound: list[tuple[Field, object]]) -> None:
        self._device = device
        self._outputs: list[tuple[Buffer, Array]] = []
        self.arguments: list[bytes | Buffer | Answerer] = []
        for field, value in bound:
            with naming(f"argument `{field.name}` of `{signature.name}`"):
                self.arguments.append(self._convert(field, value))

    def _convert(self, field: Field, value: object) -> bytes | Buffer | Answerer:
        if field.kind == "callback":
            return _answerer(field, value)
        if not field.is_inline:
            return self._buffer(field, value)
        require_on_host(value)
        return field.type.to_array(value, many=field.kind == "slice").tobytes()

    def _buffer(self, field: Field, value: object) -> Buffer:
        writes = field.kind in ("write", "share")
        if writes and getattr(value, "requires_grad", False):
            raise ValueError("it requires a gradient, and autograd would not see the write; pass its `detach()`")
        if isinstance(value, Buffer):
            buffer = value
        elif foreign := _foreign.on_gpu(value):
            if field.kind == "keep":
                raise TypeError("the service keeps it, so it must be a `Buffer`, or a NumPy array, which is copied")
            buffer = Buffer._wrap(self._device, foreign)
        else:
            return self._copy(field, value, writes)
        field.type.check(buffer.dtype, buffer.shape, many=True)
        if writes and not buffer.is_writable:
            raise TypeError("the method writes it, and it is read-only")
        return buffer._give() if field.kind == "keep" else buffer

    def _copy(self, field: Field, value: object, writes: bool) -> Buffer:
        array = field.type.to_array(value, many=True)
        if writes and (isinstance(value, list | tuple | range) or not array.flags.writeable):
            raise TypeError("the method writes it, so it must be an array that can be written")
        # Two copies of a value share no memory, and two views of it do.
        if writes and array.size and not np.may_share_memory(array, field.type.to_array(value, many=True)):
            raise TypeError(f"the method writes it, and NumPy can only copy a {type(value).__name__}; pass an array")
        if writes and any(np.shares_memory(array, other) for _, other in self._outputs):
            raise ValueError("it overlaps another argument, and both are written")
        buffer = Buffer._allocate(
            self._device, array.dtype, array.shape, field.kind != "keep" or self._device.is_attached
        )
        buffer.write(array)
        if writes:
            self._outputs.append((buffer, array))
        return buffer

    def copy_back(self) -> None:
        """Copies what the method has written into the caller's arrays."""
        for buffer, array in self._outputs:
            if array.flags.c_contiguous:
                _native.read(buffer._handle, 0, flat_bytes(array))
            else:
                array[...] = buffer.read()


def _answerer(field: Field, function: Any) -> Answerer:
    if not callable(function):
        raise TypeError(f"expected a function, got {type(function).__name__}")
    if not field.sides:
        raise TypeError("the library does not list its callbacks' types; build it again with this dwell")
    question, answer = field.sides

    def answer_bytes(asked: bytes) -> bytes | int:
        try:
            value = function(question.from_bytes(asked))
        except CallbackError as error:
            return error.code
        if answer.size == 0:
            return b""
        if exact := answer.form.encode(value):
            return exact
        with naming(f"the answer of `{field.name}`"):
            return answer.encode(value)

    return answer_bytes, question.size, answer.size
