"""The blocks of code in docs/python.md, and the one for `multiprocessing` in docs/deployment.md."""

import itertools
import multiprocessing
from pathlib import Path

import numpy as np

import dwell
from conftest import SERVICES


def test_the_manuals_code_gives_what_it_says() -> None:
    with dwell.load(SERVICES, "Depot") as depot:
        point = depot.shift(1, depot.Point(x=2, y=3), 0.5)
        quote = depot.quote(count=2, weight=0.5, from_=point, stops=[point, {"x": 0, "y": 0}], label=b"abc", urgency=0)
        try:
            depot.quote(np.zeros(1, depot.Parcel.dtype)[0])
        except dwell.HandlerError as error:
            is_empty = error.value is depot.Refusal.None_

        source = dwell.Buffer.copy_of(np.array([[1, 2], [3, 4]], np.float32))
        target = dwell.Buffer.zeros(2, depot.Point, mapped=True)
        depot.mirror(source, target)
        xs = np.asarray(target)["x"]

        with depot.events() as events:
            ticket = depot.trace.submit(100)
            points = [event.value for event in itertools.islice(events, 100)]
            ticket.wait()

        with depot.tour(slope=2, count=1000) as tour:
            heights = [point.y for point in itertools.islice(tour, 3)]

        total = depot.survey(3, lambda point: depot.Zone(int(point.x)))
    assert (quote.price, is_empty, xs.tolist(), points[9].y, total) == (4.5, True, [2, 4], 81, 3)
    assert heights == [0, 2, 4]


def test_a_shared_service_goes_to_a_pool(tmp_path: Path) -> None:
    socket = tmp_path / "socket"
    with dwell.load(SERVICES, "Depot", share=socket) as depot, multiprocessing.Pool(2) as pool:
        old_tariffs = pool.map(depot.set_tariff, [2, 3, 4])
        assert sorted([*old_tariffs, depot.set_tariff(0)]) == [1, 2, 3, 4]
