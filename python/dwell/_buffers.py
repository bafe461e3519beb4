"""The buffers of one call: copies of host arrays, and CUDA arrays as they are."""

import functools
import math
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import _native
from ._manifest import Field
from ._types import Array, Type


@dataclass(frozen=True)
class Device:
    handle: int
    name: str
    is_simulator: bool


@functools.cache
def open_device(name: str | None) -> Device:
    return Device(*_native.open(name))


_lingering: dict[int, object] = {}
"""CUDA arrays that a request may still use although its call is over, by their handles."""


def release_lingering() -> None:
    for handle in list(_lingering):
        if _native.free(handle):
            _lingering.pop(handle, None)


def _bytes(array: Array) -> Array:
    return array.reshape(-1).view(np.uint8)


def _is_tensor(value: object) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def cuda_interface(value: object) -> dict[str, Any] | None:
    """What a CUDA array says of itself, with the stream that produces it."""
    if _is_tensor(value):
        tensor: Any = value
        if not tensor.is_cuda:
            return None
        # PyTorch names no stream. Its work is ordered on the current one, where 0 is the legacy stream.
        stream = sys.modules["torch"].cuda.current_stream(tensor.device).cuda_stream
        return {**tensor.detach().__cuda_array_interface__, "stream": stream or 1}
    return getattr(value, "__cuda_array_interface__", None)


class Buffers:
    """Whoever makes one must `release` it."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._owners: dict[int, object] = {}
        self._outputs: list[tuple[int, Array]] = []
        self._streams: set[int] = set()

    def add(self, field: Field, value: object) -> int:
        """Checks an argument, and gives the handle of its buffer."""
        writes = field.kind in ("write", "share")
        if writes and getattr(value, "requires_grad", False):
            raise ValueError("it requires a gradient, and autograd would not see the write; pass its `detach()`")
        if interface := cuda_interface(value):
            return self._wrap(field, value, interface, writes)
        array = field.type.to_array(value, many=True)
        if writes and (isinstance(value, list | tuple | range) or not array.flags.writeable):
            raise TypeError("the method writes it, so it must be an array that can be written")
        # Two copies of a value share no memory, and two views of it do.
        if writes and array.size and not np.may_share_memory(array, field.type.to_array(value, many=True)):
            raise TypeError(f"the method writes it, and NumPy can only copy a {type(value).__name__}; pass an array")
        handle = _native.allocate(self._device.handle, array.nbytes, field.kind != "keep")
        self._owners[handle] = None
        _native.write(handle, _bytes(np.ascontiguousarray(array)))
        if writes:
            self._outputs.append((handle, array))
        return handle

    def _wrap(self, field: Field, value: object, interface: dict[str, Any], writes: bool) -> int:
        if self._device.is_simulator:
            raise TypeError("it is on a GPU, and the service is on the simulator")
        if field.kind == "keep":
            raise TypeError("the service keeps it, so it must be a NumPy array, which is copied")
        dtype, shape, (address, is_read_only) = (
            np.dtype(interface["typestr"]),
            tuple(interface["shape"]),
            interface["data"],
        )
        field.type.check(dtype, shape, many=True)
        strides = interface.get("strides") or ()
        packed = (math.prod(shape[axis + 1 :]) * dtype.itemsize for axis in range(len(shape)))
        if interface.get("mask") is not None or any(
            n > 1 and a != b for n, a, b in zip(shape, strides, packed, strict=False)
        ):
            raise ValueError("it is not contiguous")
        if writes and is_read_only:
            raise TypeError("the method writes it, and it is read-only")
        handle = _native.wrap(self._device.handle, address, math.prod(shape) * dtype.itemsize)
        self._owners[handle] = value
        # Before version 3 of the interface, work was expected on the legacy stream.
        if stream := interface.get("stream", 1 if interface["version"] < 3 else None):
            self._streams.add(stream)
        return handle

    def await_producers(self) -> None:
        for stream in self._streams:
            _native.await_stream(self._device.handle, stream)

    def copy_back(self) -> None:
        for handle, array in self._outputs:
            whole = array if array.flags.c_contiguous else np.empty(array.shape, array.dtype)
            _native.read(handle, _bytes(whole))
            if whole is not array:
                array[...] = whole

    def fetch(self, handle: int, element: Type) -> Array:
        """A copy of the buffer that a method has returned."""
        self._owners[handle] = None
        array = np.empty((_native.locate(handle) // element.size, *element.shape), element.dtype)
        _native.read(handle, _bytes(array))
        return array

    def release(self) -> None:
        _lingering.update(self._owners)
        release_lingering()
