"""Arrays that both host and device can reach."""

import math
import operator
import weakref
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from . import _foreign, _native
from ._devices import Device, device_for
from ._records import Struct
from ._types import Array, flat_bytes, numbers_as

_lingering: dict[int, object] = {}
"""The owners of other libraries' memory that a request may still use although its buffer has gone, by their handles."""


def release_lingering() -> None:
    for handle in list(_lingering):
        if _native.free(handle):
            _lingering.pop(handle, None)


def _release(handle: int, owner: object) -> None:
    _lingering[handle] = owner
    release_lingering()


def _as_array(values: Any) -> Array:
    is_structs = isinstance(values, list | tuple) and values and isinstance(values[0], Struct)
    return type(values[0]).array(values) if is_structs else np.asarray(values)


class _Allocation:
    """Frees a buffer's memory once neither it nor any view of it is in use. NumPy's views have it as their base."""

    __array_interface__: dict[str, object]

    def __init__(self, handle: int, owner: object) -> None:
        weakref.finalize(self, _release, handle, owner).atexit = False  # type: ignore[misc]


class Buffer(_native.Memory):
    """An array that calls use where it lies, as `Slice`, `SliceMut`, `Cells` or `Kept`.

    `zeros`, `copy_of` and `from_dlpack` make one, and take `device` as `dwell.load` does. A *mapped* buffer is in
    pinned host memory: `np.asarray` and `memoryview` see it in place, and a handler's every access crosses the bus. Any
    other is in device memory. Either can go to `from_dlpack` of PyTorch, CuPy or JAX, with no copy. An attached process
    has only mapped ones, and must give the service's `device`.

    A request has its buffers on loan until its reply has come. `read`, `write` and other calls wait a second for a loan
    that is in their way. Nothing guards a view, so use it only between requests.
    """

    is_mapped: bool
    """Whether it is in pinned host memory."""
    _device: Device
    _allocation: _Allocation
    _is_viewed = False
    _is_given = False

    def __new__(cls, *_: object, **__: object) -> Self:
        raise TypeError("make a buffer with `Buffer.zeros`, `Buffer.copy_of` or `Buffer.from_dlpack`")

    @classmethod
    def _adopt(
        cls,
        handle: int,
        device: Device,
        dtype: np.dtype[Any],
        shape: tuple[int, ...],
        *,
        is_mapped: bool = False,
        foreign: _foreign.Foreign | None = None,
    ) -> Self:
        allocation = _Allocation(handle, foreign and foreign.owner)
        buffer = _native.Memory.__new__(cls, handle, dtype, shape, not (foreign and foreign.is_read_only))
        buffer._allocation, buffer._device, buffer.is_mapped = allocation, device, is_mapped
        return buffer

    @classmethod
    def _allocate(cls, device: Device, dtype: np.dtype[Any], shape: tuple[int, ...], mapped: bool) -> Self:
        if dtype.hasobject:
            raise TypeError("a buffer cannot hold Python objects")
        if min(shape, default=0) < 0:
            raise ValueError(f"a buffer cannot have the shape {shape}")
        handle = _native.allocate(device.handle, min(math.prod(shape) * dtype.itemsize, 2**63), mapped)
        return cls._adopt(handle, device, dtype, shape, is_mapped=mapped)

    @classmethod
    def _wrap(cls, device: Device, foreign: _foreign.Foreign) -> Self:
        if device.is_attached:
            raise TypeError("an attached process cannot lend another library's memory; pass a NumPy array")
        if foreign.is_on_gpu and not device.has_cuda_context:
            raise TypeError("it is on a GPU, and the service is on the simulator")
        if not foreign.is_on_gpu and device.has_cuda_context:
            raise TypeError(f"it is on the host, where {device.name} cannot reach it; use `Buffer.copy_of`")
        handle = _native.wrap(device.handle, foreign.address, math.prod(foreign.shape) * foreign.dtype.itemsize)
        buffer = cls._adopt(handle, device, foreign.dtype, foreign.shape, foreign=foreign)
        if foreign.stream:
            _native.await_stream(device.handle, foreign.stream)
        return buffer

    @classmethod
    def zeros(
        cls, shape: int | Sequence[int], dtype: DTypeLike, *, mapped: bool = False, device: str | None = None
    ) -> Self:
        """A buffer of zeros. `dtype` can be a struct's class."""
        axes = tuple(map(operator.index, shape if isinstance(shape, Sequence) else [shape]))
        element = np.dtype(dtype)
        return cls._allocate(device_for(device), element.base, axes + element.shape, mapped)

    @classmethod
    def copy_of(cls, array: ArrayLike, *, mapped: bool = False, device: str | None = None) -> Self:
        """A buffer with the contents of an array on the host, or of a list of structs."""
        source = _as_array(array)
        buffer = cls._allocate(device_for(device), source.dtype, source.shape, mapped)
        buffer.write(source)
        return buffer

    @classmethod
    def from_dlpack(cls, array: object, *, device: str | None = None) -> Self:
        """A buffer of another library's contiguous array, with no copy. On the simulator that is an array on the host.

        It waits for the work that is filling the array now. Calls with the buffer wait for no later work.
        """
        return cls._wrap(device_for(device), _foreign.from_dlpack(array))

    @property
    def nbytes(self) -> int:
        """Its length in bytes."""
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def device(self) -> str:
        """The GPU's name, or "the simulator"."""
        return self._device.name

    def __len__(self) -> int:
        return math.prod(self.shape[:1])

    def _offset(self, start: int, rows: int) -> int:
        if not 0 <= start <= start + rows <= len(self):
            raise ValueError(f"the buffer has {len(self)} rows, and not those from {start} to {start + rows}")
        return start * math.prod(self.shape[1:]) * self.dtype.itemsize

    def write(self, array: ArrayLike, start: int | None = None) -> None:
        """Replaces the contents, or the rows from `start` on, with an array of the same type."""
        is_plain = isinstance(array, int | float | list | tuple | range) and self.dtype.kind in "iuf"
        source = numbers_as(self.dtype, array) if is_plain else _as_array(array)
        if source.dtype != self.dtype:
            raise TypeError(f"expected {self.dtype}, got {source.dtype}")
        wanted = self.shape if start is None else (*source.shape[:1], *self.shape[1:])
        if source.shape != wanted or len(wanted) != len(self.shape):
            raise ValueError(f"the buffer has shape {self.shape}, got {source.shape}")
        offset = 0 if start is None else self._offset(start, len(source))
        _native.write(self._handle, offset, flat_bytes(np.ascontiguousarray(source)))

    def read(self, start: int = 0, stop: int | None = None) -> Array:
        """A copy of the contents, or of the rows from `start` up to `stop`."""
        rows = (len(self) if stop is None else stop) - start
        offset = self._offset(start, rows)
        array = np.empty((rows, *self.shape[1:]) if self.shape else (), self.dtype)
        _native.read(self._handle, offset, flat_bytes(array))
        return array

    def _give(self) -> Self:
        """Readies it for a service to keep, which will free the memory when it likes."""
        if self._is_viewed:
            raise ValueError("the service would keep it, and another library has had a view of it; give a copy")
        self._is_given = True
        return self

    def _view(self) -> Array:
        """A NumPy array at its address. Nothing may read that unless the memory is the host's."""
        if self._is_given:
            raise ValueError("the buffer has been given to a service, which keeps it")
        self._is_viewed = True
        address, size = _native.locate(self._handle)
        interface = {"data": (address, not self.is_writable), "shape": (size,), "typestr": "|u1", "version": 3}
        self._allocation.__array_interface__ = interface
        return np.asarray(self._allocation).view(self.dtype).reshape(self.shape)

    def _on_host(self) -> Array:
        if not self.is_mapped:
            raise BufferError("the buffer is in device memory; copy it with `read`, or make it with `mapped=True`")
        return self._view()

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        view = self._on_host()
        return np.array(view, dtype) if copy else np.asarray(view, dtype)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if not self._device.has_cuda_context:
            raise AttributeError("a buffer of the simulator's or of an attached process is no CUDA array")
        return {**self._view().__array_interface__, "stream": None}

    def __dlpack_device__(self) -> tuple[int, int]:
        is_on_host = self.is_mapped or not self._device.has_cuda_context
        return (_foreign.CPU, 0) if is_on_host else (_foreign.CUDA, self._device.ordinal)

    def __dlpack__(self, *, stream: object = None, dl_device: tuple[int, int] | None = None, **options: Any) -> Any:
        """dwell's work is on no stream, and is over when its call returns, so `stream` has nothing to wait for."""
        kind, ordinal = self.__dlpack_device__()
        if dl_device not in (None, (kind, ordinal)) or kind == _foreign.CUDA and options.get("copy"):
            raise BufferError("a buffer is exported only where it lies; `read` copies it to the host")
        capsule = self._view().__dlpack__(**options)
        if kind == _foreign.CUDA:
            _native.move_to_gpu(capsule, ordinal)
        return capsule

    def __repr__(self) -> str:
        return f"<dwell {'mapped ' * self.is_mapped}buffer of {self.dtype} with shape {self.shape} on {self.device}>"
