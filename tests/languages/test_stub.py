"""The stub that `cargo dwell stub` has written, against mypy and against the classes that it describes."""

import ast
import shutil
import sys
from pathlib import Path

import pytest

import dwell
from conftest import BUILT, SERVICES, run

STUB = BUILT / "services.pyi"

RIGHT = """
import asyncio
from typing import assert_type

import numpy as np
from numpy.typing import NDArray

import dwell
from services import Depot, Echo, Parcel, Point, Quote, Refusal, Zone

with Depot(device="sim") as depot, Echo(device="sim") as echo:
    here = Point(x=1, y=2.5)
    parcel = Parcel(count=2, weight=3, from_=here, stops=[here, {"x": 0, "y": 0}], label=b"abc", urgency=0)
    assert_type(depot.quote(parcel).zone, Zone)
    assert_type(depot.shift(1, {"x": 0, "y": 0}, by=2).y, float)
    assert_type(depot.quote_at(1.0, count=1, weight=1, from_=here, stops=parcel.stops, label=[0] * 3, urgency=0), Quote)
    assert_type(depot.quote.options(timeout=5).submit(parcel).wait(), Quote)
    assert_type(asyncio.run(depot.set_tariff.call_async(2)), float)
    assert_type(depot.set_tariff.map([1, 2]), NDArray[np.float32])
    assert_type(depot.next_serial(1), int)
    assert_type(depot.widen(cls=1, int=[2, 3], property=4).property, int)
    assert_type(depot.shift.map(0, {"x": [1, 2], "y": 0}, 0), NDArray[np.void])
    assert_type(depot.survey(1, lambda point: Zone(int(point.x))), int)
    assert_type(echo.reverse([1], dwell.Buffer.zeros(1, "u4", device="sim")), int)
    assert_type(depot.pause(), int)
    depot.trace(1)
    assert_type(next(depot.events()).value, Point)
    assert Depot.Refusal.TooHeavy is Refusal.TooHeavy and Point.dtype.names == ("x", "y")
    print(depot.stats().requests)
"""

WRONG = [
    'depot.set_tariff("2")',
    "depot.set_tariff()",
    "depot.set_tarif(2)",
    "depot.trace(1.5)",
    "depot.quote(here)",
    "depot.quote(count=1)",
    'depot.shift(1, {"x": 0}, 2)',
    "depot.quote(parcel).prize",
    "depot.set_tariff.submit(here)",
    "depot.survey(1, lambda point: point)",
    "echo.line(depot.set_tariff.map([1] * 8))",
    "Point(x=1, z=2)",
    "Refusal.TooLight",
    "Depot(timeot=1)",
]


def test_mypy_accepts_right_calls_and_rejects_each_wrong_one(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    mypy = pytest.importorskip("mypy.api")
    monkeypatch.chdir(tmp_path)
    shutil.copy(STUB, "services.pyi")
    Path("services.py").write_text(f"import dwell\nglobals().update(dwell.classes({str(SERVICES)!r}))\n")
    Path("right.py").write_text(RIGHT)
    imports = ["from right import depot, echo, here, parcel", "from services import Depot, Point, Refusal"]
    Path("wrong.py").write_text("\n".join(imports + WRONG))
    report, _, _ = mypy.run(["--strict", "right.py", "wrong.py"])
    places = {tuple(line.split(":")[:2]) for line in report.splitlines() if ": error:" in line}
    assert places == {("wrong.py", str(len(imports) + 1 + number)) for number in range(len(WRONG))}, report
    assert run(sys.executable, "right.py") == "14\n"


def test_the_stub_declares_all_that_the_library_has() -> None:
    declared = {node.name: node for node in ast.parse(STUB.read_text()).body if isinstance(node, ast.ClassDef)}
    for name, own in dwell.classes(SERVICES).items():
        targets = (node.targets[0] if isinstance(node, ast.Assign) else node for node in declared[name].body)
        names = {
            ast.unparse(getattr(node, "target", node)) if not hasattr(node, "name") else node.name for node in targets
        }
        members = own.__members__ if issubclass(own, dwell.Variant) else vars(own)
        assert {member for member in members if not member.startswith("_")} <= names, name
