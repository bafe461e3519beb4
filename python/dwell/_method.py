"""Calling one method."""

import sys
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from . import _native
from ._buffers import Buffers, Device, cuda_interface
from ._errors import HandlerError
from ._manifest import Field, Signature

_HANDLE_BYTES = 8


class Running:
    """Stops the service once neither it nor any of its methods is in use."""

    def __init__(self, handle: int, device: Device) -> None:
        self.handle, self.device = handle, device
        self.stop = weakref.finalize(self, _native.stop, handle, False)


class Method:
    """It converts any arguments that it can, and keeps its service running."""

    def __init__(self, service: Running, signature: Signature) -> None:
        self._service, self._signature = service, signature

    def __repr__(self) -> str:
        return f"<dwell method {self._signature}>"

    def __call__(self, *values: object, **named: object) -> object:
        name, reply, error = self._signature.name, self._signature.reply, self._signature.error
        room = _HANDLE_BYTES if reply.kind == "keep" else max(reply.type.size, error.size if error else 0)
        buffers = Buffers(self._service.device)
        try:
            given = [self._give(field, value, buffers) for field, value in self._bind(values, named)]
            buffers.await_producers()
            data, failed = _native.call(self._service.handle, name, given, room)
            buffers.copy_back()
            if reply.kind == "keep":
                return buffers.fetch(int.from_bytes(data, sys.byteorder), reply.type)
        finally:
            buffers.release()
        if failed and error:
            value = error.from_bytes(data)
            raise HandlerError(f"`{name}` returned the {error.spelling} {value!r}", value)
        return reply.type.from_bytes(data)

    def _bind(self, values: tuple[object, ...], named: dict[str, object]) -> list[tuple[Field, object]]:
        fields = self._signature.arguments
        rest = [field.name for field in fields[len(values) :]]
        if len(values) > len(fields):
            raise TypeError(f"{self._signature} takes {len(fields)} arguments, and was given {len(values)}")
        for problem, names in (
            ("has no use for", named.keys() - rest),
            ("needs", [name for name in rest if name not in named]),
        ):
            if names:
                raise TypeError(f"{self._signature} {problem} {', '.join(f'`{name}`' for name in names)}")
        return list(zip(fields, [*values, *(named[name] for name in rest)], strict=True))

    def _give(self, field: Field, value: object, buffers: Buffers) -> bytes | int:
        try:
            if field.kind == "callback":
                raise TypeError("only Rust can pass a callback")
            if not field.is_inline:
                return buffers.add(field, value)
            if cuda_interface(value):
                raise TypeError("it travels inline, so it must be on the host")
            return field.type.to_array(value, many=field.kind == "slice").tobytes()
        except (TypeError, ValueError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"argument `{field.name}` of `{self._signature.name}`: {error}") from None


def _form(field: Field) -> tuple[np.dtype[Any], tuple[int, ...]]:
    """A run of packed vectors is a run of their numbers."""
    return field.type.dtype, () if field.kind == "slice" and field.type.is_packed else field.type.shape


def make(service: Running, signature: Signature) -> Callable[..., object]:
    """The method, behind its native fast path if it takes and gives only numbers and arrays."""
    method, reply = Method(service, signature), signature.reply
    has_reply = reply.type.size > 0
    fields = signature.arguments + [reply] * has_reply
    if signature.error or not all(field.is_inline and not field.type.is_opaque for field in fields):
        return method
    parameters = [(_form(field), field.kind == "slice") for field in signature.arguments]
    return _native.Shortcut(method, service.handle, signature.name, parameters, _form(reply) if has_reply else None)
