"""Structs and enums that derive `Describe`, by the names of their fields and variants."""

import copy
import ctypes
import inspect
import pickle
import pydoc
import re
import struct
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
import pytest

import dwell
from conftest import SERVICES, Start, run
from dwell import _manifest

FIELDS: dict[str, Any] = {
    "count": 30,
    "weight": 0.75,
    "from_": {"x": 9.0, "y": 100.0},
    "stops": [{"x": 0, "y": 0}, {"x": 1000.0, "y": 5.0}],
    "label": [1, 2, 3],
    "urgency": -2,
}
PRICE = 30 * 0.75 + 100 + 1000 - 2
BYTES = struct.pack("<I7f3BbI", 30, 0.75, 9, 100, 0, 0, 1000, 5, 1, 2, 3, -2, 0)


@pytest.fixture
def depot(start: Start) -> dwell.Service:
    return start("Depot")


@pytest.fixture
def only_native(monkeypatch: pytest.MonkeyPatch) -> Iterator[None]:
    """Makes a call fail if its arguments leave the fast path."""
    monkeypatch.delattr(dwell.Method, "_convert")
    yield


@pytest.mark.usefixtures("only_native")
def test_every_form_of_a_struct_takes_the_fast_path_and_means_the_same(depot: dwell.Service) -> None:
    parcel, records = depot.Parcel(**FIELDS), np.frombuffer(BYTES * 2, depot.Parcel.dtype)
    assert parcel == BYTES
    for given in (parcel, FIELDS, BYTES, records[1], records[:1].reshape(())):
        assert depot.quote(given).price == depot.quote(parcel=given).price == PRICE
    assert depot.quote(**FIELDS).price == depot.quote_at(1, **FIELDS).price == PRICE
    assert depot.quote_at(tariff=2, **FIELDS).price == PRICE + 22.5
    with pytest.raises(dwell.HandlerError):
        depot.quote(**FIELDS | {"count": 0})
    points = [depot.Point(1, 2), {"x": 3, "y": 4}]
    assert depot.ends(points) == depot.ends(np.array([(1, 2), (3, 4)], depot.Point.dtype))


def test_the_slow_path_gives_the_same_bytes(depot: dwell.Service) -> None:
    loose = {**FIELDS, "count": np.int64(30), "stops": np.array([[0, 0], [1000, 5]], "f4"), "label": b"\1\2\3"}
    loose["from"] = loose.pop("from_")
    assert depot.Parcel(**loose) == BYTES
    assert depot.quote(loose).price == depot.quote(**loose).price == PRICE
    assert depot.quote(bytearray(BYTES)) == depot.quote(np.frombuffer(BYTES, "u1")) == depot.quote(BYTES)

    class Point(ctypes.Structure):
        _fields_ = [("x", ctypes.c_float), ("y", ctypes.c_float)]

    for point in (Point(1, 2), np.array([1, 2], "f4"), {"x": np.float32(1), "y": 2}):
        assert depot.shift(3, point, 0.5) == depot.Point(x=4, y=2.5)
    assert depot.ends([{"x": np.float32(1), "y": 2}]).value.tolist() == [(1, 2), (1, 2)]


def test_a_reply_has_its_fields_and_is_still_bytes(depot: dwell.Service) -> None:
    quote = depot.quote(FIELDS)
    assert isinstance(quote, bytes) and struct.unpack("<dII", quote) == (PRICE, 30, 3)
    assert (quote.price, quote.pieces, quote.zone._0) == (PRICE, 30, 3)
    assert repr(quote) == str(quote) == "Quote(price=1120.5, pieces=30, zone=Zone(_0=3))"
    match quote:
        case depot.Quote(price, pieces=30):
            assert price == PRICE
        case _:
            pytest.fail("it does not match its class")
    parcel = depot.Parcel.from_bytes(BYTES)
    assert (parcel.count, parcel.from_.y, parcel.stops["x"].tolist(), parcel.urgency) == (30, 100, [0, 1000], -2)
    with pytest.raises(AttributeError):
        quote.price = 1


def test_a_packed_struct_with_rare_fields_travels_whole(depot: dwell.Service) -> None:
    grid = [[1, 2], [3, 4], [5, 65535]]
    same = depot.same(class_=7, wide=-(2**63), half=1.5, sealed=b"abcd", grid=grid)
    assert same == struct.pack("<Bqe4s6H", 7, -(2**63), 1.5, b"abcd", 1, 2, 3, 4, 5, 65535)
    assert (same.class_, same.wide, same.half, same.sealed, same.grid.tolist()) == (7, -(2**63), 1.5, b"abcd", grid)


def test_an_error_is_its_variant_and_still_bytes(depot: dwell.Service) -> None:
    for change, variant, discriminant in (({"weight": 101}, "TooHeavy", 700), ({"count": 0}, "None_", -1)):
        with pytest.raises(dwell.HandlerError, match=f"`quote` returned Refusal.{variant}") as raised:
            depot.quote(FIELDS | change)
        assert raised.value.value is depot.Refusal[variant]
        assert raised.value.value == struct.pack("<h", discriminant)
        assert raised.value.value.discriminant == discriminant


def test_structs_and_errors_survive_pickling_into_a_process_with_no_library(depot: dwell.Service) -> None:
    values = [depot.quote(FIELDS), depot.Refusal.TooHeavy, dwell.HandlerError("no", depot.Refusal.None_)]
    assert type(copy.deepcopy(values[0])) is depot.Quote
    program = f"import pickle; a, b, c = pickle.loads({pickle.dumps(values)!r}); print(a.pieces, b.name, c.value)"
    assert run(sys.executable, "-c", program) == "30 TooHeavy Refusal.None_\n"


def test_an_alias_takes_numbers_and_gives_bytes_as_in_the_first_release(depot: dwell.Service) -> None:
    for given in (41, struct.pack("<I", 41), np.int32(41), np.array([41], "u4"), np.array([41, 0], "u2")):
        assert depot.next_serial(given) == struct.pack("<I", 42)
    assert depot.next_serial(depot.next_serial(41)).value == 43
    assert depot.Zone(depot.next_serial(41)) == depot.Zone(42)
    for dtype in ("f4", "u2", ">u4"):
        with pytest.raises(TypeError, match="expected uint32"):
            depot.next_serial(np.zeros(1, dtype))
    for dtype in ("i8", "u1"):
        with pytest.raises(TypeError, match="expected uint32"):
            depot.next_serial.map(np.zeros(4, dtype))
    with pytest.raises(ValueError, match="does not fit uint32"):
        depot.next_serial(np.int32(-1))
    assert depot.unseal(b"\0\0\5\0") == depot.unseal(np.array([0, 5], "u2")) == 5


def test_a_service_from_its_class_takes_and_gives_what_an_alias_holds(device: str) -> None:
    with dwell.classes(SERVICES)["Depot"](device=device) as depot:
        assert depot.next_serial(41) == 42
        assert depot.ends([depot.Point(1, 2)])["y"].tolist() == [2, 2]
        with pytest.raises(TypeError, match="expected uint32, got uint8"):
            depot.next_serial(bytes(4))
        with depot.restart() as fresh:
            assert fresh.next_serial(1) == 2


def test_a_generic_struct_is_named_after_its_arguments(depot: dwell.Service) -> None:
    wide = depot.widen(cls=1, int=[2, 3], property=4)
    assert wide == depot.Span_f32_2(cls=1, int=[2, 3], property=4) and wide.int.tolist() == [2, 3]
    with pytest.raises(TypeError, match="expected `Span<u8,2>`, got Span_f32_2"):
        depot.widen(wide)


def test_structs_go_into_arrays_and_buffers(depot: dwell.Service, device: str) -> None:
    points = [depot.Point(1, 2), depot.Point(3, 4)]
    assert depot.Point.array(points).tolist() == depot.Point.array({"x": [1, 3], "y": [2, 4]}).tolist()
    buffer = dwell.Buffer.copy_of(points, device=device)
    buffer.write(points[:1], start=1)
    assert buffer.read().tolist() == [(1, 2), (1, 2)]


def test_an_instance_of_a_generic_service_has_its_own_types(start: Start) -> None:
    real = start("Real")
    assert real.swap([1, 2, 3, 4, 5, 6.5]).tolist() == [0] * 6
    assert real.get(5) == 6.5


SWAPPED = np.zeros(1, [("y", "f4"), ("x", "f4")])


@pytest.mark.parametrize(
    ("point", "error", "message"),
    [
        (SWAPPED, TypeError, "field `x`: expected 4 bytes at byte 0, got 4 at 4"),
        (SWAPPED[0], TypeError, "field `x`"),
        (np.zeros((), [("x", "f4"), ("y", "u4")]), TypeError, "field `y`: expected float32, got uint32"),
        (np.zeros((), [("x", "f4"), ("y", ">f4")]), TypeError, "field `y`: expected float32, got >f4"),
        (np.zeros((), "f4,f4"), TypeError, "field `x`: the array has no such field, only f0, f1"),
        (np.zeros((), [("x", "f4"), ("y", "f4"), ("z", "f4")]), TypeError, "`Point` has no field `z`"),
        (np.zeros(1), TypeError, "field `x`: expected float32, got float64"),
        (np.zeros(3, "f4"), ValueError, "`Point` has 8 bytes, got 12"),
        ({"x": 1}, TypeError, "`Point` needs the field `y`"),
        ({"x": 1, "y": 2, "z": 3}, TypeError, "`Point` has no field `z`, only x, y"),
        ({"x": "1", "y": 2}, TypeError, "field `x`: expected `f32`, got str"),
        ({"x": 1e300, "y": 2}, ValueError, "field `x`: a number does not fit float32"),
        ((1.0, 2.0), TypeError, "expected `Point`, got tuple"),
    ],
)
def test_a_struct_that_contradicts_its_fields_is_refused_by_name(
    depot: dwell.Service, point: object, error: type[Exception], message: str
) -> None:
    with pytest.raises(error, match=re.escape(f"argument `point` of `shift`: {message}")):
        depot.shift(0, point, 0)
    assert depot.stats().requests == 0


def test_other_contradictions_are_named_too(depot: dwell.Service) -> None:
    with pytest.raises(TypeError, match="field `stops`: item 1: field `y`: expected `f32`, got NoneType"):
        depot.quote(FIELDS | {"stops": [{"x": 0, "y": 0}, {"x": 0, "y": None}]})
    with pytest.raises(TypeError, match="field `count`: expected uint32, got float"):
        depot.Parcel(**FIELDS | {"count": 0.75})
    with pytest.raises(TypeError, match="field `from`: expected `Point`, got Zone"):
        depot.quote(FIELDS | {"from_": depot.Zone(1)})
    with pytest.raises(TypeError, match="`Parcel` has no field `wieght`"):
        depot.quote(**FIELDS, wieght=1)
    with pytest.raises(ValueError, match=r"expected rows of 2 numbers, got shape \(2, 3\)"):
        depot.ends(np.zeros((2, 3), "f4"))
    with pytest.raises(TypeError, match="argument `to` of `mirror`: field `x`: expected float32, got float64"):
        depot.mirror(np.zeros(2, depot.Point.dtype), np.zeros(2))


def test_buffers_hold_structs_or_rows_of_their_numbers(depot: dwell.Service) -> None:
    records, rows = np.zeros(2, depot.Point.dtype), np.zeros((2, 2), "f4")
    depot.mirror(np.array([[1, 2], [3, 4]], "f4"), records)
    assert records["x"].tolist() == [2, 4]
    depot.mirror({"x": [5, 6], "y": 7}, rows)
    assert rows.tolist() == [[7, 5], [7, 6]]


def test_help_shows_signatures_and_doc_comments(depot: dwell.Service) -> None:
    def shown(thing: object) -> str:
        return pydoc.render_doc(thing, renderer=pydoc.plaintext)

    assert "quote(parcel: Parcel) -> Result<Quote, Refusal>\n    The price of a parcel.\n" in shown(depot.quote)
    for part in ("Prices parcels.", "mirror(self, from_: Slice<Point>, to: SliceMut<Point>)", "A heavy one has none."):
        assert part in shown(depot)
    assert 'may say "fragile" or \\n' in shown(depot.Parcel) and "The weight of each." in shown(depot.Parcel)
    assert list(inspect.signature(depot.shift).parameters) == ["steps", "point", "by"]
    assert depot.Refusal.None_.__doc__ == "It has no pieces."


def test_a_librarys_classes_start_its_services(device: str) -> None:
    classes = dwell.classes(SERVICES)
    with classes["Depot"](device=device) as depot:
        assert type(depot) is classes["Depot"] and isinstance(depot, dwell.Service)
        assert type(depot.quote(FIELDS)) is classes["Quote"]
        assert classes["Depot"].set_tariff(depot, 3) == 1


def test_a_manifest_of_the_first_release_has_no_layouts_and_is_read_whole() -> None:
    text = (
        "service Old\nflow ask\nargument at value 8 4 Point\nargument host callback 8 4 (u32,u32)\nreply value 0 1 ()\n"
    )
    method = _manifest.parse(text).methods["ask"]
    assert str(method) == "ask(at: Point, host: Callback<u32,u32>) -> ()"
    assert method.arguments[0].type.encode(np.zeros(1)) == bytes(8)
