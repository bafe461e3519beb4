"""Rust's types as NumPy's: which of Python's values can stand for each, and what is wrong with the others."""

import functools
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._errors import naming
from ._records import Struct, Value, Variant, python_name

Array = NDArray[Any]

NUMBERS = {f"{kind}{8 * size}": f"{kind}{size}" for kind in "iu" for size in (1, 2, 4, 8)}
NUMBERS |= {"usize": "u8", "isize": "i8", "f32": "f4", "f64": "f8"}
_PACKED = {"U8x16": ("u1", 16), "F32x4": ("f4", 4), "F16x8": ("f2", 8)}


@dataclass(frozen=True)
class Member:
    """A field of a struct."""

    name: str
    offset: int
    type: "Type"

    @property
    def is_padding(self) -> bool:
        """A tuple struct's fields are `_0`, `_1` and so on, and are not."""
        return self.name.startswith("_") and not self.name[1:].isdigit()


@dataclass(frozen=True)
class Type:
    """One element or an array of them. An element is a number, a struct, a variant, or else plain bytes."""

    spelling: str
    size: int
    dtype: np.dtype[Any]
    """The element's type."""
    shape: tuple[int, ...] = ()
    is_packed: bool = False
    """Whether it is one vector of numbers, so that a run of it can be given as one long axis."""
    was_bytes: bool = False
    """Whether it is an alias, `f16` or an array of structs, and the service comes from `load`.

    The first release knew such a type only as bytes. So its replies must still be bytes, and bits are still taken.
    """
    record: type[Struct] | None = None
    members: tuple[Member, ...] = ()
    variants: type[Variant] | None = None
    layout: Any = field(default=None, compare=False)
    """What the manifest says of it, if the type has been made from that."""

    @classmethod
    def parse(cls, spelling: str, size: int) -> Self:
        """The type as far as its spelling tells."""
        element, lengths = spelling, []
        while array := re.fullmatch(r"\[(.+);([^;\]]+)\]", element):
            element = array[1]
            lengths.append(int(array[2]) if array[2].isdigit() else -1)
        name = element.rpartition("::")[2]
        code, lanes = _PACKED.get(name, (NUMBERS.get(name), 0))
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
    def has_numbers(self) -> bool:
        return self.dtype.kind != "V"

    @property
    def whole_dtype(self) -> np.dtype[Any]:
        """NumPy's type for all of it, as a field."""
        return np.dtype((self.dtype, self.shape)) if self.shape else self.dtype

    @functools.cached_property
    def form(self) -> _native.Form:
        """The same for the native fast path."""
        fields = [(python_name(own.name), own.offset, own.type.form, own.is_padding) for own in self.members]
        variants = {bytes(variant): variant for variant in self.variants} if self.variants else None
        return _native.Form(self.dtype, self.shape, (self.record, fields) if self.record else None, variants)

    def encode(self, value: object) -> bytes:
        """The bytes of one value of it."""
        return self.form.encode(value) or self.to_array(value, many=False).tobytes()

    def from_bytes(self, data: bytes) -> object:
        """`None`, a number, an array, a struct, a variant or bytes."""
        return self.form.decode(data)

    def to_array(self, value: object, many: bool) -> Array:
        """Checks one value of it, or many, and gives them as an array. A NumPy array is not copied."""
        array: Array
        if isinstance(value, Struct | Variant):
            array = self._of_record(value)
        elif isinstance(value, np.ndarray):
            array = value
        elif self.has_numbers and isinstance(value, int | float | np.number | list | tuple | range):
            is_bits = isinstance(value, np.uint16) and self.was_bytes and self.dtype == np.float16
            array = np.asarray(value) if is_bits else numbers_as(self.dtype, value)
            array = array if array.size else array.reshape(0, *self.shape)
        elif self.record and isinstance(value, Mapping):
            array = self._of_fields(value, many)
        elif isinstance(value, list | tuple) and (self.record or self.variants) and (many or self.shape):
            array = self._of_items(value)
        elif isinstance(value, np.generic) or hasattr(value, "__array__"):
            array = np.asarray(value)
        elif hasattr(value, "__dlpack__"):
            array = np.from_dlpack(value)
        else:
            array = self._of_memory(value)
        self.check(array.dtype, array.shape, many)
        return array

    def _of_record(self, value: Struct | Variant) -> Array:
        if type(value) in (self.record, self.variants) and not self.shape:
            return np.frombuffer(value, self.dtype).reshape(())
        if isinstance(value, Value):
            return np.frombuffer(value, type(value).dtype).reshape(())["value"]
        if self.record or self.variants or self.has_numbers and not self.was_bytes:
            raise TypeError(f"expected `{self.spelling}`, got {type(value).__name__}")
        return np.frombuffer(value, np.uint8)

    def _of_memory(self, value: object) -> Array:
        """From anything with the buffer protocol."""
        try:
            view = memoryview(value)  # type: ignore[arg-type]
        except TypeError:
            wanted = f"`{self.spelling}`" if self.has_numbers or self.record else f"the bytes of `{self.spelling}`"
            raise TypeError(f"expected {wanted}, got {type(value).__name__}") from None
        is_typed = self.has_numbers or self.record and len(view.format) == 1
        return np.asarray(view) if is_typed else np.frombuffer(view.cast("B"), np.uint8)

    def _of_items(self, items: list[Any] | tuple[Any, ...]) -> Array:
        """From a list of structs or variants, or of such lists."""
        name = getattr(self.record or self.variants, "__name__", "")
        element = replace(self, spelling=name, size=self.dtype.itemsize, shape=())
        arrays = []
        for index, item in enumerate(items):
            with naming(f"item {index}"):
                is_list = isinstance(item, list | tuple) and self.shape
                arrays.append(
                    self._of_items(item) if is_list else np.frombuffer(element.encode(item), self.dtype).reshape(())
                )
        return np.array(arrays, self.dtype) if arrays else np.empty((0, *self.shape), self.dtype)

    def _of_fields(self, fields: Mapping[str, object], many: bool) -> Array:
        """From a value for each field. For many structs, that is an array of values, or one for them all."""
        left = {python_name(str(name)): value for name, value in fields.items()}
        names = [python_name(member.name) for member in self.members]
        if unknown := [name for name in left if name not in names]:
            raise TypeError(f"`{self.spelling}` has no field `{unknown[0]}`, only {', '.join(names)}")
        columns = {}
        for name, member in zip(names, self.members, strict=True):
            if name in left:
                with naming(f"field `{member.name}`"):
                    columns[member.name] = member.type.to_column(left[name], many)
            elif not member.is_padding:
                raise TypeError(f"`{self.spelling}` needs the field `{name}`")
        array = np.zeros(count_items(columns) if many else (), self.dtype)
        for name, (column, _) in columns.items():
            array[name] = column
        return array

    def to_column(self, value: object, may_be_many: bool) -> tuple[Array, int | None]:
        """One value or a list of them, as a contiguous array of this very type, and their number if it is a list."""
        if self.was_bytes:
            return replace(self, was_bytes=False).to_column(value, may_be_many)
        if may_be_many and not self._is_one(value):
            array = self.as_own(self.to_array(value, many=True))
            return array, len(array)
        return self.as_own(self.to_array(value, many=False)).reshape(self.shape), None

    def _is_one(self, value: object) -> bool:
        """Whether a value has no more axes than this type, and so is not a list of it."""
        if isinstance(value, Mapping):
            types = {python_name(member.name): member.type for member in self.members}
            return all(types.get(python_name(name), self)._is_one(own) for name, own in value.items())
        if isinstance(value, bytes):
            return len(value) == self.size
        return _axes(value) <= len(self.shape)

    def as_own(self, array: Array) -> Array:
        """An array that has passed `check`, as a contiguous list of this type."""
        return flat_bytes(np.ascontiguousarray(array)).view(self.dtype).reshape(-1, *self.shape)

    def check(self, dtype: np.dtype[Any], shape: tuple[int, ...], many: bool) -> None:
        """Raises an error unless an array of this form holds one value of it, or many."""
        if dtype.hasobject:
            raise TypeError(f"expected `{self.spelling}`, got Python objects")
        if self.record and not is_raw(dtype):
            self._check_fields(dtype)
        elif self.has_numbers and not (self.was_bytes and self._takes_bits_of(dtype, shape, many)):
            if dtype != self.dtype:
                raise TypeError(f"expected {self.dtype}, got {dtype}")
            return self._check_shape(shape, many)
        size = math.prod(shape) * dtype.itemsize
        if size % self.size if many else size != self.size:
            raise ValueError(f"`{self.spelling}` has {self.size} bytes, got {size}")
        # Rows of plain numbers must each be one struct, or a transposed table would pass.
        row_sizes = (math.prod(shape[axis:]) * dtype.itemsize for axis in range(len(shape) + 1))
        if self.record and len(shape) > 1 and not is_raw(dtype) and self.dtype.itemsize not in row_sizes:
            raise ValueError(f"expected rows of {self.dtype.itemsize // dtype.itemsize} numbers, got shape {shape}")

    def _takes_bits_of(self, dtype: np.dtype[Any], shape: tuple[int, ...], many: bool) -> bool:
        """Whether an array of this type can have been meant as the bits of these numbers."""
        kinds = "iu" if self.dtype.kind in "iu" else "u" if self.dtype == np.float16 else ""
        has_width = dtype.kind in kinds and dtype.isnative and dtype.itemsize == self.dtype.itemsize
        # With another width, only a caller who has counted the bytes gets the size of one value right.
        is_repacked = not many and dtype.itemsize != self.dtype.itemsize
        if is_repacked and math.prod(shape) * dtype.itemsize == self.size:
            return True
        return has_width or dtype == self.dtype or dtype == np.uint8 or dtype.kind in "VS"

    def _check_shape(self, shape: tuple[int, ...], many: bool) -> None:
        if many and self.is_packed:
            fits = bool(shape) and shape[-1] % self.shape[0] == 0
            wanted = f"a last axis that is a multiple of {self.shape[0]}"
        elif many:
            fits = len(shape) > len(self.shape) and shape[len(shape) - len(self.shape) :] == self.shape
            wanted = f"shape ({', '.join(['n', *map(str, self.shape)])}{',' * (not self.shape)})"
        else:
            fits = shape == self.shape
            wanted = f"shape {self.shape}" if self.shape else "one number"
        if not fits:
            raise ValueError(f"expected {wanted}, got shape {shape}")

    def _check_fields(self, dtype: np.dtype[Any]) -> None:
        """A structured type must have the struct's fields in their places. Any other must be the type of them all."""
        given: Mapping[str, Any] = dtype.fields or {}
        for member in self.members:
            own = member.type
            if member.is_padding and member.name not in given:
                continue
            with naming(f"field `{member.name}`"):
                if given and member.name not in given:
                    raise TypeError(f"the array has no such field, only {', '.join(given)}")
                found, offset = given[member.name][:2] if given else (dtype, member.offset)
                if own.record:
                    own._check_fields(found.base)
                elif own.has_numbers and found.base != own.dtype:
                    raise TypeError(f"expected {own.dtype}, got {found.base}")
                if given and (offset, found.itemsize) != (member.offset, own.size):
                    places = f"{own.size} bytes at byte {member.offset}, got {found.itemsize} at {offset}"
                    raise TypeError(f"expected {places}; the class's `dtype` has the fields in Rust's order")
        if unknown := given.keys() - {member.name for member in self.members}:
            raise TypeError(f"`{self.spelling}` has no field `{min(unknown)}`")
        if given and dtype.itemsize != self.dtype.itemsize:
            raise TypeError(f"expected items of {self.dtype.itemsize} bytes, got {dtype.itemsize}")


def numbers_as(dtype: np.dtype[Any], value: object) -> Array:
    """Python's numbers have no width, so they take that of `dtype` if they fit."""
    numbers = np.array(value, dtype=object)
    allowed = (int, np.integer) if dtype.kind in "iu" else (int, float, np.integer, np.floating)
    for number in numbers.flat:
        if not isinstance(number, allowed):
            raise TypeError(f"expected {dtype}, got {type(number).__name__}")
    plain = [number.item() if isinstance(number, np.generic) else number for number in numbers.flat]
    try:
        if (
            dtype.kind in "iu"
            and plain
            and not (limits := np.iinfo(dtype)).min <= min(plain) <= max(plain) <= limits.max
        ):
            raise OverflowError
        with np.errstate(over="raise"):
            return np.array(plain, dtype).reshape(numbers.shape)
    except (OverflowError, FloatingPointError):
        raise ValueError(f"a number does not fit {dtype}") from None


def _axes(value: object) -> int:
    """How deeply lists are nested in a value, going by their first items. A struct has none."""
    if isinstance(value, Mapping | bytes | str):
        return 0
    if isinstance(value, list | tuple | range):
        return 1 + (_axes(value[0]) if value else 0)
    return int(getattr(value, "ndim", hasattr(value, "__len__")))


def is_raw(dtype: np.dtype[Any]) -> bool:
    """Whether an array of it is just bytes, and so claims nothing."""
    return dtype == np.uint8 or dtype.kind in "VS" and not dtype.fields


def flat_bytes(array: Array) -> Array:
    """A view of a contiguous array's bytes."""
    return array.reshape(-1).view(np.uint8)


def count_items(columns: Mapping[str, tuple[Array, int | None]]) -> int:
    """The length that all the lists among some named columns share."""
    counts = {name: count for name, (_, count) in columns.items() if count is not None}
    if len(set(counts.values())) != 1:
        found = ", ".join(f"{count} of `{name}`" for name, count in counts.items()) or "only single values"
        raise ValueError(f"expected arrays of one length, got {found}")
    return next(iter(counts.values()))
