"""Finding the memory of other libraries' arrays, through the CUDA array interface and DLPack."""

import math
import sys
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from . import _native

CPU, CUDA, _PINNED = 1, 2, 3
"""DLPack's numbers for the kinds of device."""
_LEGACY_STREAM = 1
_KINDS = {0: "i", 1: "u", 2: "f", 5: "c", 6: "b"}
"""NumPy's letters for DLPack's type codes. Any other type, such as bfloat16, is taken as plain bytes."""


class CudaArray(Protocol):
    """An array of PyTorch, CuPy, JAX or the like, for annotations."""

    @property
    def __cuda_array_interface__(self) -> Any: ...


@dataclass(frozen=True)
class Foreign:
    """A contiguous array that another library owns."""

    owner: object
    """What keeps the memory allocated."""
    address: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    is_read_only: bool
    is_on_gpu: bool
    stream: int | None
    """The stream whose work must end before the array is used."""


def _require_contiguous(shape: tuple[int, ...], strides: object, itemsize: int) -> None:
    packed = (math.prod(shape[axis + 1 :]) * itemsize for axis in range(len(shape)))
    given: Any = strides or ()
    if any(n > 1 and a != b for n, a, b in zip(shape, given, packed, strict=False)) and 0 not in shape:
        raise ValueError("it is not contiguous")


def _cuda_interface(value: object) -> dict[str, Any] | None:
    """What a CUDA array says of itself, with the stream that produces it."""
    if "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor):
        tensor: Any = value
        if not tensor.is_cuda:
            return None
        # PyTorch names no stream. Its work is ordered on the current one, where 0 is the legacy stream.
        stream = sys.modules["torch"].cuda.current_stream(tensor.device).cuda_stream
        return {**tensor.detach().__cuda_array_interface__, "stream": stream or _LEGACY_STREAM}
    return getattr(value, "__cuda_array_interface__", None)


def on_gpu(value: Any) -> Foreign | None:
    """The memory of an array that is on a GPU."""
    if interface := _cuda_interface(value):
        dtype, shape = np.dtype(interface["typestr"]), tuple(interface["shape"])
        if interface.get("mask") is not None:
            raise ValueError("it has a mask")
        _require_contiguous(shape, interface.get("strides"), dtype.itemsize)
        address, is_read_only = interface["data"]
        # Before version 3 of the interface, work was expected on the legacy stream.
        stream = interface.get("stream", _LEGACY_STREAM if interface["version"] < 3 else None)
        return Foreign(value, address, dtype, shape, is_read_only, True, stream)
    is_cuda = hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] == CUDA
    return from_dlpack(value) if is_cuda else None


def from_dlpack(value: Any) -> Foreign:
    """The memory of an array on a GPU or on the host."""
    if not hasattr(value, "__dlpack__"):
        raise TypeError(f"a {type(value).__name__} has no `__dlpack__`")
    # The producer makes that stream wait for its own work.
    stream = _LEGACY_STREAM if value.__dlpack_device__()[0] == CUDA else None
    try:
        capsule = value.__dlpack__(stream=stream, max_version=(1, 0))
    except TypeError:
        # The standard says to ask again in this way, for producers that know no versions.
        capsule = value.__dlpack__(stream=stream)
    tensor = _native.read_capsule(capsule)
    kind = tensor["device"][0]
    if kind not in (CPU, CUDA, _PINNED):
        raise TypeError(f"it is on DLPack's device type {kind}, which is neither the host nor a CUDA GPU")
    code, bits, lanes = tensor["dtype"]
    if lanes != 1 or bits % 8:
        raise TypeError(f"its elements have {lanes} lanes of {bits} bits, and dwell takes one of whole bytes")
    dtype, shape = np.dtype(f"{_KINDS.get(code, 'V')}{bits // 8}"), tuple(tensor["shape"])
    _require_contiguous(shape, tensor["strides"], 1)
    return Foreign(capsule, tensor["address"], dtype, shape, tensor["is_read_only"], kind == CUDA, stream)
