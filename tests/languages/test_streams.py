"""The values that a flow sends to its caller."""

import asyncio
import inspect
import itertools

import pytest

import dwell
from conftest import Start


def test_a_stream_gives_its_values_in_order_and_then_the_reply(start: Start) -> None:
    depot = start("Depot")
    points = depot.tour(2.0, count=150)
    assert [(point.x, point.y) for point in points] == [(i, 2 * i) for i in range(150)]
    assert (points.finish(), list(points)) == (150, [])
    assert depot.tour(count=300, slope=1).finish() == depot.tour.submit(1, 300).wait() == 300
    assert str(inspect.signature(depot.tour)) == "(slope: f32, count: u32) -> Stream<Point, Result<u32, Refusal>>"
    with pytest.raises(TypeError, match="Sender<Point>"):
        depot.tour.map([1.0], [2])


def test_closing_or_dropping_a_stream_cancels_its_flow(start: Start) -> None:
    depot = start("Depot")
    for _ in range(3):
        assert len(list(itertools.islice(depot.tour(1, 2**32 - 1), 70))) == 70
        with depot.tour(1, 2**32 - 1) as points:
            assert next(points).x == 0
    with pytest.raises(dwell.CancelledError):
        points.finish()
    points = depot.tour(1, 2**32 - 1)
    points.cancel()
    assert list(points) == []
    assert depot.tour(1, 5).finish() == 5


def test_an_error_or_a_timeout_ends_a_stream(start: Start) -> None:
    depot = start("Depot")
    with pytest.raises(dwell.HandlerError) as raised:
        list(depot.tour(1, 0))
    assert raised.value.value is depot.Refusal.None_
    dwell.Handle.pause(depot)
    points = depot.tour.options(timeout=0.02)(1, 5)
    with pytest.raises(dwell.TimedOutError, match="sent nothing"):
        next(points)
    assert list(points) == []
    depot.resume()
    points = depot.tour(1, 2**32 - 1)
    depot.close()
    with pytest.raises(dwell.StoppedError):
        list(points)


def test_more_streams_than_flows_share_an_event_loop(start: Start) -> None:
    depot = start("Depot")

    async def heights(slope: int) -> list[float]:
        return [point.y async for point in depot.tour(slope, 100)]

    async def main() -> list[list[float]]:
        assert await depot.tour.call_async(1, 200) == 200
        return await asyncio.gather(*map(heights, range(5)))

    assert asyncio.run(main()) == [[slope * i for i in range(100)] for slope in range(5)]
