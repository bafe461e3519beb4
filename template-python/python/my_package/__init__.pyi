# Written by `cargo dwell stub`. Write it again whenever a service's methods or types change.
# mypy: disable-error-code="assignment, override"
# ruff: noqa
# fmt: off

import builtins
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, Self, TypeAlias, TypedDict, overload

import numpy as np
from numpy.typing import NDArray

import dwell

_Int: TypeAlias = int | np.integer[Any]
_Float: TypeAlias = float | np.integer[Any] | np.floating[Any]

class _Summary_fields(TypedDict):
    total: _Int
    distinct: _Int

class Summary(dwell.Struct):
    """What the histogram holds. A type that travels is `Pod`, so it has one layout on both sides."""
    __match_args__ = ("total", "distinct",)
    def __new__(__cls, total: _Int, distinct: _Int) -> Self: ...
    @property
    def total(self) -> int:
        """How many bytes have been recorded."""
    @property
    def distinct(self) -> int:
        """How many of the 256 values were among them."""

class _Histogram_record(dwell.Method):
    def __call__(self, bytes: NDArray[np.uint8] | Sequence[_Int]) -> Summary: ...
    async def call_async(self, bytes: NDArray[np.uint8] | Sequence[_Int]) -> Summary: ...
    def submit(self, bytes: NDArray[np.uint8] | Sequence[_Int]) -> dwell.Ticket[Summary]: ...
    def try_submit(self, bytes: NDArray[np.uint8] | Sequence[_Int]) -> dwell.Ticket[Summary] | None: ...

class _Histogram_count(dwell.Method):
    def __call__(self, text: dwell.Buffer | dwell.CudaArray | NDArray[np.uint8] | Sequence[_Int], byte: _Int) -> int: ...
    async def call_async(self, text: dwell.Buffer | dwell.CudaArray | NDArray[np.uint8] | Sequence[_Int], byte: _Int) -> int: ...
    def submit(self, text: dwell.Buffer | dwell.CudaArray | NDArray[np.uint8] | Sequence[_Int], byte: _Int) -> dwell.Ticket[int]: ...
    def try_submit(self, text: dwell.Buffer | dwell.CudaArray | NDArray[np.uint8] | Sequence[_Int], byte: _Int) -> dwell.Ticket[int] | None: ...

class Histogram(dwell.Handle):
    """Counts bytes, and keeps the counts on the chip between calls."""
    record: _Histogram_record
    """Adds up to 2,048 bytes to the histogram."""
    count: _Histogram_count
    """Counts one byte in a buffer of any length, with a child on every worker."""
    Summary = Summary
