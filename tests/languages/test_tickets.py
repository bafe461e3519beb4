"""Tickets, batches, callbacks, and the limits of one call."""

import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import dwell
from conftest import SERVICES, Start


def test_tickets_are_collected_in_any_order_and_on_any_thread(start: Start) -> None:
    echo = start("Echo")
    # More than a ring holds.
    tickets = [echo.line.submit([number] * 8) for number in range(300)]
    with ThreadPoolExecutor(4) as pool:
        assert [reply[7] for reply in pool.map(dwell.Ticket.wait, tickets[::-1])] == list(range(300))[::-1]
    assert tickets[0].is_ready()
    with pytest.raises(dwell.Error, match="gives its reply once"):
        tickets[0].wait()


def test_a_ticket_keeps_its_service_and_a_dropped_one_still_runs(device: str) -> None:
    next_number = dwell.load(SERVICES, "Counter", device=device).next
    next_number.submit()
    ticket = next_number.submit()
    del next_number
    gc.collect()
    assert ticket.wait().tolist() == [2, 2, 1]


def test_a_ticket_copies_values_at_once_and_results_when_it_is_waited_for(start: Start) -> None:
    echo, source, target = start("Echo"), np.array([1, 2, 3], "u4"), np.zeros(3, "u4")
    ticket = echo.reverse.submit(source, target)
    source[:] = 0
    assert ticket.is_ready(10) and ticket.wait() == 6 and target.tolist() == [3, 2, 1]
    store = start("Store")
    store.exchange.submit([4, 5])
    assert store.exchange.submit([]).wait().tolist() == [4, 5]


def test_a_full_ring_gives_no_ticket_and_loses_nothing(start: Start) -> None:
    counter = start("Counter")
    counter.pause()
    tickets = list(iter(counter.next.try_submit, None))
    assert len(tickets) == counter.stats().queued == 128
    with pytest.raises(dwell.TimedOutError, match="found no room") as raised:
        counter.next.options(timeout=0.01).submit()
    assert raised.value.never_ran
    assert not tickets[0].is_ready(0.01)
    counter.resume()
    assert [ticket.wait()[0] for ticket in tickets] == list(range(1, 129))


def test_a_call_can_have_a_shorter_or_a_longer_timeout_than_its_service(start: Start) -> None:
    witness = start("Witness", timeout=1)
    with pytest.raises(dwell.TimedOutError, match="`Witness::spin` did not finish within 50ms") as raised:
        witness.spin.options(timeout=0.05)(300_000)
    assert not raised.value.never_ran
    assert witness.spin.options(timeout=30)(1_200_000) is None
    with pytest.raises(dwell.TimedOutError, match="within 20ms"):
        witness.spin.submit(500_000).wait(timeout=0.02)
    with pytest.raises(ValueError, match="0 or more, not -1"):
        witness.spin.options(timeout=-1)


def test_an_expired_request_never_runs(start: Start) -> None:
    counter = start("Counter")
    counter.pause()
    with pytest.raises(dwell.ExpiredError, match="`Counter::next` expired") as raised:
        counter.next.options(expire_after=0.005)()
    assert raised.value.never_ran
    counter.resume()
    assert counter.next.options(expire_after=10)()[0] == 1


def test_another_thread_cancels_a_flow_that_is_being_waited_for(start: Start) -> None:
    depot = start("Depot")
    ticket = depot.await_free.submit(1)
    threading.Timer(0.05, ticket.cancel).start()
    with pytest.raises(dwell.CancelledError, match="`Depot::await_free` was cancelled"):
        ticket.wait()
    late = depot.await_free.submit(2)
    depot.set_tariff(0)
    assert late.is_ready(10)
    late.cancel()
    assert late.wait() == 2


def test_map_takes_a_column_for_each_argument_or_one_value_for_all(start: Start) -> None:
    depot = start("Depot")
    # Several batches, the last of which is not full.
    count = 20_001
    steps, points = (np.arange(count) % 256).astype("u1"), np.zeros(count, depot.Point.dtype)
    points["y"] = np.arange(count)
    for given in (points, {"x": 0, "y": points["y"]}, points.view("f4").reshape(-1, 2)):
        shifted = depot.shift.map(steps, given, by=0.5)
        assert (shifted["x"] == steps).all() and (shifted["y"] == np.arange(count) + 0.5).all()
    assert depot.shift.map(1, depot.Point(1, 1), [2, 3]).tolist() == [(2, 3), (2, 4)]
    assert depot.shift.map(steps[:0], points[:0], 0).shape == (0,)
    assert depot.shift.map(steps[:6:2], points[:3], 0)["x"].tolist() == [0, 2, 4]


def test_map_keeps_the_order_of_a_block_handler_and_gives_arrays_their_shape(start: Start) -> None:
    stream, words = start("Stream"), np.arange(3000, dtype="u4").reshape(-1, 3)
    assert stream.set_offset.map(range(1, 501)).tolist() == list(range(500))
    assert stream.uneven.map(7, words, 9).tolist() == [[7, row[2] % 256, 9] for row in words]
    assert stream.check.map([0, 255]) is None
    halves = np.arange(80_000, dtype="u4").reshape(-1, 2)
    assert (start("Wide").increment.map(halves) == halves + 1).all()


def test_map_raises_the_first_error_and_keeps_every_reply(start: Start) -> None:
    depot, parcels = start("Depot"), np.zeros(4, dwell.classes(SERVICES)["Parcel"].dtype)
    parcels["count"], parcels["weight"] = [1, 2, 3, 4], [1, 2, 3, 4]
    assert depot.quote.map(parcels)["price"].tolist() == [1, 4, 9, 16]
    parcels["weight"][1], parcels["count"][3] = 500, 0
    with pytest.raises(dwell.HandlerError, match="Refusal.TooHeavy for item 1; 2 of 4 items failed") as raised:
        depot.quote.map(parcels)
    replies = raised.value.replies
    assert replies["value"]["price"][~replies["failed"]].tolist() == [1, 9]
    assert depot.accept.map([1, 2]) is None
    with pytest.raises(dwell.HandlerError, match="Refusal.None_ for item 1"):
        depot.accept.map([1, 0])


def test_map_says_what_it_cannot_take(start: Start) -> None:
    depot = start("Depot")
    with pytest.raises(ValueError, match="one length, got 2 of `steps`, 3 of `by`"):
        depot.shift.map([1, 2], depot.Point(0, 0), [1, 2, 3])
    with pytest.raises(ValueError, match="got only single values"):
        depot.set_tariff.map(1.0)
    with pytest.raises(TypeError, match="argument `tariff` of `set_tariff`: expected float32, got float64"):
        depot.set_tariff.map(np.zeros(3))
    with pytest.raises(TypeError, match=r"cannot be mapped, since `&\[Point\]` is not a plain value"):
        depot.ends.map([])
    assert depot.stats().requests == 0


def test_a_callback_gets_and_gives_structs_and_can_make_calls_itself(start: Start) -> None:
    depot, asked = start("Depot"), []

    def zone_of(point: dwell.Struct) -> object:
        asked.append((point, threading.get_ident()))
        return {"_0": int(depot.shift(10, point, 0).x)}

    assert depot.survey(3, zone_of) == depot.survey.submit(stops=3, zone_of=zone_of).wait() == 10 + 11 + 12
    assert asked == [(depot.Point(x, -1), threading.get_ident()) for x in (0, 1, 2)] * 2


def test_a_callback_fails_with_a_code_for_the_flow_or_an_exception_for_the_caller(start: Start) -> None:
    depot = start("Depot")

    def refuse(_: object) -> None:
        raise dwell.CallbackError(404)

    with pytest.raises(dwell.HandlerError, match="returned the u32 404"):
        depot.survey(1, refuse)
    # This flow asks again and again after such a failure.
    with pytest.raises(ZeroDivisionError):
        depot.survey(1, lambda _: 1 / 0)
    with pytest.raises(TypeError, match="the answer of `zone_of`: expected `Zone`, got str"):
        depot.survey(1, lambda _: "north")
    with pytest.raises(TypeError, match="argument `zone_of` of `survey`: expected a function, got int"):
        depot.survey(1, 5)
    assert depot.survey(2, lambda _: depot.Zone(4)) == 8


def test_a_timeout_says_that_unanswered_callbacks_have_taken_the_places(start: Start) -> None:
    depot = start("Depot")
    tickets = [depot.survey.submit(1, lambda _: depot.Zone(1)) for _ in range(2)]
    with pytest.raises(dwell.TimedOutError, match="2 of them by flows that wait for a callback"):
        depot.await_free.options(timeout=0.5).submit(0)
    assert [ticket.wait() for ticket in tickets] == [1, 1]
