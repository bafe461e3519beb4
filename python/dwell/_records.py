"""The bases of the classes that stand for Rust's structs and enums. All are `bytes`, as they travel."""

import enum
import keyword
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

T = TypeVar("T")


def python_name(name: str) -> str:
    """A Rust name that Python reserves gets an underscore, as `from_` does."""
    return name + "_" * keyword.iskeyword(name)


class _RecordClass(type):
    """What a struct's class has for itself. No field can hide it, since fields belong to the instances."""

    __dwell_dtype__: np.dtype[Any]
    __dwell_encode__: Callable[[object], bytes]
    """Gives the bytes of a dictionary of fields, or of anything else that can stand for the struct."""
    __dwell_array__: Callable[[object], NDArray[np.void]]
    __dwell_rebuild__: tuple[Callable[..., object], str]
    """A function that makes an instance in any process, and the layout that it takes before the bytes."""
    __match_args__: tuple[str, ...]

    @property
    def dtype(cls) -> np.dtype[Any]:
        """The type of a structured array of it."""
        return cls.__dwell_dtype__

    def array(cls, items: object) -> NDArray[np.void]:
        """A structured array from a list of structs or dictionaries, or from a dictionary of arrays.

        NumPy itself would take a struct for text.
        """
        return cls.__dwell_array__(items)

    def from_bytes(cls: type[T], data: object) -> T:
        """The struct in these bytes, or in this item of a structured array."""
        return bytes.__new__(cls, cls.__dwell_encode__(data))  # type: ignore[attr-defined, type-var]


class Struct(bytes, metaclass=_RecordClass):
    """A Rust struct that derives `Describe`. Each has a subclass, whose constructor and attributes are the fields.

    It is immutable. A field whose name starts with an underscore is padding, and is zeros if it is left out. The class
    has `dtype` and `array`, for structured arrays, and `from_bytes`.
    """

    __slots__ = ()

    def __new__(cls, /, *values: Any, **fields: Any) -> Self:
        if values:
            names = cls.__match_args__
            if len(values) > len(names):
                raise TypeError(f"`{cls.__name__}` has {len(names)} fields, and was given {len(values)}")
            fields = dict(**dict(zip(names, values, strict=False)), **fields)
        return bytes.__new__(cls, cls.__dwell_encode__(fields))

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={getattr(self, name)!r}" for name in type(self).__match_args__)
        return f"{type(self).__name__}({fields})"

    __str__ = __repr__

    def __reduce__(self) -> tuple[Any, ...]:
        rebuild, layout = type(self).__dwell_rebuild__
        return rebuild, (layout, bytes(self))


class Value(Struct, Generic[T]):
    """What a service from `load` gives for an alias, `f16` or an array of structs: bytes, which `value` reads."""

    __slots__ = ()

    if TYPE_CHECKING:

        @property
        def value(self) -> T: ...


class Variant(bytes, enum.Enum):
    """A Rust enum that derives `Describe`. Each has a subclass, whose members are the variants."""

    discriminant: int
    """Its number in Rust."""

    def __repr__(self) -> str:
        return f"{type(self).__name__}.{self.name}"

    __str__ = __repr__

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        rebuild, layout = type(self).__dwell_rebuild__  # type: ignore[attr-defined]
        return rebuild, (layout, self.value)
