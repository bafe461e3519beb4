"""Rust's types as NumPy's, from their spelling in a manifest."""

import math
import re
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

_NUMBERS = {f"{kind}{8 * size}": f"{kind}{size}" for kind in "iu" for size in (1, 2, 4, 8)}
_NUMBERS |= {"usize": "u8", "isize": "i8", "f32": "f4", "f64": "f8"}
_PACKED = {"U8x16": ("u1", 16), "F32x4": ("f4", 4), "F16x8": ("f2", 8)}


@dataclass(frozen=True)
class Type:
    """A number, an array of numbers, or else plain bytes."""

    spelling: str
    size: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...] = ()
    is_packed: bool = False
    """Whether it is one vector of numbers, so that a run of it can be given as one long axis."""

    @classmethod
    def parse(cls, spelling: str, size: int) -> Self:
        element, lengths = spelling, []
        while array := re.fullmatch(r"\[(.+);([^;\]]+)\]", element):
            element = array[1]
            lengths.append(int(array[2]) if array[2].isdigit() else -1)
        name = element.rpartition("::")[2]
        code, lanes = _PACKED.get(name, (_NUMBERS.get(name), 0))
        if code is None or size == 0:
            return cls(spelling, size, np.dtype((np.void, size)))
        dtype, shape = np.dtype(code), lengths + [lanes] * bool(lanes)
        # The size gives one length that is a named constant. With more the array is taken as flat.
        try:
            shape = list(np.empty(size // dtype.itemsize, bool).reshape(shape).shape)
        except ValueError:
            shape = [size // dtype.itemsize]
        return cls(spelling, size, dtype, tuple(shape), bool(lanes) and not lengths)

    @property
    def is_opaque(self) -> bool:
        return self.dtype.kind == "V"

    def to_array(self, value: object, many: bool) -> Array:
        """Checks one value of it, or many, and gives them as an array. A NumPy array is not copied."""
        if self.is_opaque and not isinstance(value, np.ndarray | np.generic):
            try:
                array: Array = np.frombuffer(memoryview(value).cast("B"), np.uint8)  # type: ignore[arg-type]
            except TypeError:
                raise TypeError(f"expected the bytes of `{self.spelling}`, got {type(value).__name__}") from None
        elif isinstance(value, int | float | np.number | list | tuple | range) and not self.is_opaque:
            array = self._convert(value)
        elif isinstance(value, bytes | bytearray | memoryview):
            array = np.asarray(memoryview(value))
        else:
            array = np.asarray(value)
            if not hasattr(value, "__array__") and array.dtype != self.dtype:
                raise TypeError(f"expected `{self.spelling}`, got {type(value).__name__}")
        self.check(array.dtype, array.shape, many)
        return array

    def _convert(self, value: object) -> Array:
        """Python's numbers have no width, so they take this type's if they fit."""
        numbers = np.array(value, dtype=object)
        allowed = (int, np.integer) if self.dtype.kind in "iu" else (int, float, np.integer, np.floating)
        for number in numbers.flat:
            if not isinstance(number, allowed):
                raise TypeError(f"expected {self.dtype}, got {type(number).__name__}")
        plain = [number.item() if isinstance(number, np.generic) else number for number in numbers.flat]
        try:
            if (
                self.dtype.kind in "iu"
                and plain
                and not (limits := np.iinfo(self.dtype)).min <= min(plain) <= max(plain) <= limits.max
            ):
                raise OverflowError
            with np.errstate(over="raise"):
                return np.array(plain, self.dtype).reshape(numbers.shape if plain else (0, *self.shape))
        except (OverflowError, FloatingPointError):
            raise ValueError(f"a number does not fit {self.dtype}") from None

    def check(self, dtype: np.dtype[Any], shape: tuple[int, ...], many: bool) -> None:
        """Raises an error unless an array of this form holds one value of it, or many."""
        if self.is_opaque:
            if dtype.hasobject:
                raise TypeError(f"expected the bytes of `{self.spelling}`, got Python objects")
            size = math.prod(shape) * dtype.itemsize
            if size % self.size if many else size != self.size:
                raise ValueError(f"`{self.spelling}` has {self.size} bytes, got {size}")
            return
        if dtype != self.dtype:
            raise TypeError(f"expected {self.dtype}, got {dtype}")
        if many and self.is_packed:
            fits, wanted = (
                shape and shape[-1] % self.shape[0] == 0,
                f"a last axis that is a multiple of {self.shape[0]}",
            )
        elif many:
            fits = len(shape) > len(self.shape) and shape[len(shape) - len(self.shape) :] == self.shape
            wanted = f"shape ({', '.join(['n', *map(str, self.shape)])}{',' * (not self.shape)})"
        else:
            fits, wanted = shape == self.shape, f"shape {self.shape}" if self.shape else "one number"
        if not fits:
            raise ValueError(f"expected {wanted}, got shape {shape}")

    def from_bytes(self, data: bytes) -> object:
        """`None`, a number, an array or bytes."""
        if self.is_opaque:
            return data[: self.size] or None
        array = np.frombuffer(data[: self.size], self.dtype).reshape(self.shape)
        return array.copy() if self.shape else array.item()
