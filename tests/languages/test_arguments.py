"""What Python's methods take and give."""

import array
import re
import sys

import numpy as np
import pytest

import dwell
from conftest import BUILT, ROOT, SERVICES, Start, run
from dwell._types import Type


def test_numbers_and_arrays_arrive_alike_by_the_fast_path_and_the_slow_one(start: Start) -> None:
    echo, floats = start("Echo"), np.array([0, 0, 1], np.float32)
    expected = [255, 2**64 - 1, 3, 0x3F800000]
    assert echo.padded(255, 2**64 - 1, 3, floats).tolist() == expected
    assert echo.padded(np.int64(255), 2**64 - 1, d=[0, 0, 1], c=3).tolist() == expected
    words = np.arange(16, dtype=np.uint32)
    first, second = echo.line(words[:8]), echo.line(words[::2])
    assert (first.tolist(), second.tolist(), first.dtype) == (list(range(8)), list(range(0, 16, 2)), np.uint32)
    assert echo.digest(b"abc") == echo.digest([97, 98, 99]) != echo.digest(b"abd")
    assert echo.digest([]) == echo.digest(b"") == 0
    assert echo.nothing() is None
    assert echo.calls() == 10
    numbers = start("Numbers")
    assert numbers.functions(3.0)[3] == numbers.functions(3)[3] == 8
    assert [numbers.less_one(x) for x in (0, -32767, 32767, np.int8(-5))] == [-1, -32768, 32766, -6]
    with pytest.raises(ValueError, match="does not fit int16"):
        numbers.less_one(32768)
    assert numbers.times(0.1, -0.5) == numbers.times(x=0.1, by=-0.5) == -0.05
    assert numbers.products([1] * 8, [2] * 8).shape == (2, 8)


@pytest.mark.parametrize(
    ("method", "values", "error", "message"),
    [
        ("padded", (256, 0, 0, [0, 0, 0]), ValueError, "argument `a` of `padded`: a number does not fit uint8"),
        ("padded", (0, -1, 0, np.zeros(3, "f4")), ValueError, "argument `b`"),
        ("padded", (0, 0, 1.5, np.zeros(3, "f4")), TypeError, "argument `c` of `padded`: expected uint16, got float"),
        ("padded", (0, 0, 0, np.zeros(3)), TypeError, "argument `d` of `padded`: expected float32, got float64"),
        ("padded", (0, 0, 0, np.zeros(3, ">f4")), TypeError, "argument `d`"),
        ("padded", (0, 0, 0, [0, 0, 1e300]), ValueError, "does not fit float32"),
        ("padded", (0, 0, 0, np.zeros((1, 3), "f4")), ValueError, "expected shape (3,), got shape (1, 3)"),
        ("padded", ("0", 0, 0, [0, 0, 0]), TypeError, "argument `a` of `padded`: expected `u8`, got str"),
        ("padded", (None, 0, 0, [0, 0, 0]), TypeError, "got NoneType"),
        ("padded", (0, 0), TypeError, "needs `c`, `d`"),
        ("nothing", (0,), TypeError, "takes 0 arguments"),
        ("line", ([[1], [2, 3]],), TypeError, "argument `words`"),
        ("digest", (7,), ValueError, "argument `bytes` of `digest`: expected shape (n,)"),
        ("digest", (bytes(3000),), ValueError, "a packet holds 2048"),
        ("reverse", (np.zeros(2, "i4"), np.zeros(2, "u4")), TypeError, "argument `from`"),
        ("reverse", ([1, 2], [0, 0]), TypeError, "argument `to` of `reverse`: the method writes it"),
    ],
)
def test_a_wrong_argument_is_named_and_nothing_runs(
    start: Start, method: str, values: tuple[object, ...], error: type[Exception], message: str
) -> None:
    echo = start("Echo")
    with pytest.raises(error, match=re.escape(message)):
        echo.methods[method](*values)
    assert echo.calls() == 0


def test_buffers_are_read_written_and_kept(start: Start) -> None:
    out = np.zeros(6, np.uint32)
    assert start("Echo").reverse([1, 2, 3], out[::2]) == 6
    assert out.tolist() == [3, 0, 2, 0, 1, 0]
    store = start("Store")
    assert store.sum(np.arange(6, dtype=np.uint64).reshape(2, 3).T) == 15
    assert store.sum([]) == 0
    assert store.exchange([4, 5]).tolist() == []
    store.double_kept()
    assert store.exchange([1]).tolist() == [8, 10]


def test_results_are_never_written_into_a_copy(start: Start) -> None:
    class Copying:
        def __array__(self, dtype: object = None, copy: object = None) -> np.ndarray:
            return np.zeros(2, np.uint32)

    echo, viewed = start("Echo"), array.array("I", [0, 0])
    with pytest.raises(TypeError, match="argument `to` of `reverse`: the method writes it, and NumPy can only copy"):
        echo.reverse([1, 2], Copying())
    assert (echo.reverse([1, 2], viewed), viewed.tolist()) == (3, [2, 1])


def test_a_flow_writes_cells_and_a_result_raises_its_error(start: Start) -> None:
    witness, cells = start("Witness"), np.zeros(3, np.uint32)
    witness.stamp_twice(cells, 3, 1, 1)
    assert cells.tolist() == [20, 21, 22]
    for halve in (witness.halve, witness.halve_in_lane, witness.halve_in_flow, witness.halve_on_worker):
        assert halve(8) == 4
        with pytest.raises(dwell.HandlerError, match="Flaw") as raised:
            halve(5000)
        assert raised.value.value == (700).to_bytes(2, "little")


@pytest.mark.parametrize(
    ("spelling", "size", "dtype", "shape"),
    [
        ("[[i16;N];3]", 24, "i2", (3, 4)),
        ("[[f32;N];M]", 24, "f4", (6,)),
        ("[dwell_gpu::F16x8;2]", 32, "f2", (2, 8)),
        ("[Point;2]", 24, "V24", ()),
    ],
)
def test_a_spelling_gives_its_form(spelling: str, size: int, dtype: str, shape: tuple[int, ...]) -> None:
    parsed = Type.parse(spelling, size)
    assert (parsed.dtype, parsed.shape) == (np.dtype(dtype), shape)


def test_a_struct_is_its_bytes() -> None:
    point, record = Type.parse("Point", 8), np.array([(1, 2.0)], "u4,f4")
    for value in (record, record[0], record.tobytes()):
        assert point.from_bytes(point.to_array(value, many=False).tobytes()) == record.tobytes()
    with pytest.raises(ValueError, match="has 8 bytes, got 12"):
        point.to_array(bytes(12), many=True)
    with pytest.raises(TypeError, match="the bytes of `Point`"):
        point.to_array(3, many=False)


def test_the_simulator_refuses_a_cuda_array() -> None:
    class OnGpu:
        __cuda_array_interface__ = {"shape": (2,), "typestr": "<u8", "data": (4096, False), "version": 3}

    with dwell.load(SERVICES, "Store", device="sim") as store, pytest.raises(TypeError, match="`words`.*on a GPU"):
        store.sum(OnGpu())


def test_the_search_example_agrees_with_numpy(device: str) -> None:
    data = ROOT / "examples/search/data"
    base, queries = (np.load(data / f"digits-{part}.npy").astype(int) for part in ("base", "queries"))
    output = run(
        sys.executable, ROOT / "python/examples/search.py", BUILT / "examples/libsearch_service.so", data, device=device
    )
    for number, query in enumerate(queries[:5]):
        distances = ((base - query) ** 2).sum(1)
        rows = distances.argsort(kind="stable")[:3]
        assert f"query {number}: rows {rows.tolist()} at distances {distances[rows].tolist()}" in output
