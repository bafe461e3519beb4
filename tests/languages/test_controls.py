"""Events, logs, statistics, upgrades and threads."""

import itertools
import json
import logging
import os
import shutil
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import dwell
from conftest import BUILT, ROOT, SERVICES, Start, run


def eventually(holds: Callable[[], object]) -> None:
    deadline = time.monotonic() + 10
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def test_events_come_in_order_and_the_iterator_ends_with_the_service(start: Start) -> None:
    depot = start("Depot")
    events = depot.events()
    with pytest.raises(dwell.Error, match="already have a receiver"):
        depot.events()
    assert events.try_receive() is None
    ticket = depot.trace.submit(10_000)
    expected = (dwell.Event(x, depot.Point(x, x * x)) for x in range(10_000))
    assert list(itertools.islice(events, 9_998)) == list(itertools.islice(expected, 9_998))
    ticket.wait()
    depot.close()
    assert (list(events), events.lost) == (list(expected), 0)


def test_events_can_be_lost_and_a_receiver_goes_on_after_a_timeout(start: Start) -> None:
    stream = start("Stream")
    with stream.events("lose", timeout=0.01) as events:
        with pytest.raises(dwell.TimedOutError, match="an event of `Stream`"):
            next(events)
        stream.emit(9_999)
        kept = list(iter(events.try_receive, None))
        assert events.lost > 0 and len(kept) + events.lost == 10_000 and kept[0].value.shape == (5,)
    assert list(events) == []
    stream.events().close()
    with pytest.raises(TypeError, match="`Echo` emits no events"):
        start("Echo").events()


@pytest.fixture
def restored_log_level() -> Iterator[None]:
    yield
    dwell.set_log_level(logging.NOTSET)


@pytest.mark.usefixtures("restored_log_level")
def test_log_lines_are_records_at_the_loggers_level(start: Start, caplog: pytest.LogCaptureFixture) -> None:
    logging.getLogger("dwell.device").setLevel(logging.INFO)
    witness = start("Witness")
    witness.speak(-3, 5, 0.5)
    eventually(lambda: len(caplog.records) == 3)
    first, _, last = caplog.records
    assert [record.levelname for record in caplog.records] == ["ERROR", "WARNING", "INFO"]
    assert (first.name, first.service, first.filename, first.block) == ("dwell.device", "Witness", "witness.rs", 0)
    assert last.getMessage() == "true 'é' 3-----|" and last.lineno == first.lineno + 2

    dwell.set_log_level("DEBUG")
    eventually(lambda: witness.speak(0, 0, 0) or "item 1" in caplog.messages)
    with pytest.raises(dwell.PanicError):
        witness.last_words(64)
    assert "about to read 64" in caplog.messages


@pytest.mark.usefixtures("restored_log_level")
@pytest.mark.parametrize("by_ticket", [False, True])
def test_the_lines_before_a_panic_come_first_though_the_reader_needs_the_gil(
    start: Start, caplog: pytest.LogCaptureFixture, by_ticket: bool
) -> None:
    dwell.set_log_level("INFO")
    witness, is_reading, may_go_on = start("Witness", hold_gil=0.02), threading.Event(), threading.Event()

    def hold_up(_: logging.LogRecord) -> bool:
        is_reading.set()
        return may_go_on.wait(10)

    logging.getLogger("dwell.device").addFilter(hold_up)
    try:
        witness.speak(0, 0, 0)
        assert is_reading.wait(10)
        if by_ticket:
            ticket = witness.last_words.submit(64)
            assert ticket.is_ready(10)
        # From here the reader lacks only the GIL, which the call below has.
        may_go_on.set()
        with pytest.raises(dwell.PanicError):
            ticket.wait() if by_ticket else witness.last_words(64)
        assert "about to read 64" in caplog.messages
    finally:
        logging.getLogger("dwell.device").removeFilter(hold_up)


def test_a_process_exits_while_its_service_logs(device: str) -> None:
    program = f"""
import logging, dwell
logging.basicConfig(level="INFO", handlers=[logging.NullHandler()])
witness = dwell.load('{SERVICES}', 'Witness')
tickets = [witness.flood.submit(100_000) for _ in range(2)]
print(witness.halve(8))
"""
    assert run(sys.executable, "-c", program, device=device) == "4\n"


def test_stats_times_and_the_timeline_count_the_calls(start: Start, tmp_path: Path) -> None:
    witness = start("Witness", profile="timeline")
    for _ in range(3):
        witness.spin(2000)
    stats = witness.stats()
    assert (stats.requests, stats.queued, stats.workers, stats.resident) == (3, 0, 2, True) and stats.leases >= 1
    eventually(lambda: witness.method_times()["spin"].requests == 3)
    assert witness.method_times()["spin"].time >= 0.006
    witness.halve(8)
    witness.write_timeline(tmp_path / "timeline.json")
    events = json.loads((tmp_path / "timeline.json").read_text())["traceEvents"]
    assert sum(event["name"] == "spin" for event in events) == 3
    with pytest.raises(dwell.Error, match="cannot write /no/such/folder"):
        witness.write_timeline("/no/such/folder/timeline.json")


def test_an_exclusive_service_keeps_one_lease_until_it_is_paused(device: str) -> None:
    # It has a process of its own, since it would leave while dwell unloads the code of an earlier test.
    program = f"""
import time, dwell
with dwell.load('{SERVICES}', 'Counter', exclusive=True, spin=True) as counter:
    time.sleep(0.05)
    print(counter.next()[0], counter.stats().leases)
    counter.pause()
    print(counter.stats().resident)
    counter.resume()
    print(counter.next()[0], counter.stats().leases)
"""
    assert run(sys.executable, "-c", program, device=device).splitlines() == ["1 1", "False", "2 2"]


def test_a_restart_gives_a_fresh_service_after_a_panic(start: Start) -> None:
    witness = start("Witness", workers=1)
    with pytest.raises(dwell.PanicError):
        witness.last_words(64)
    with witness.restart() as fresh:
        assert (fresh.halve(8), fresh.stats().workers, type(fresh)) == (4, 1, type(witness))
        with pytest.raises(dwell.PanicError):
            witness.halve(8)


def test_an_upgrade_from_another_library_keeps_the_state(start: Start, tmp_path: Path) -> None:
    counter, other = start("Counter"), shutil.copy(SERVICES, tmp_path / "next.so")
    assert counter.next().tolist() == [1, 1, 1]
    counter.upgrade(other, "NextCounter")
    assert counter.next().tolist() == [2, 2, 2]
    with pytest.raises(dwell.Error, match="state layout differs"):
        counter.upgrade(SERVICES, "SignedCounter")
    with pytest.raises(dwell.Error, match="absent.dwell"):
        counter.upgrade(tmp_path / "absent.dwell")
    with counter.restart() as fresh:
        assert fresh.next().tolist() == [1, 1, 2]
        fresh.upgrade(SERVICES)
        assert fresh.next().tolist() == [2, 2, 1]


def test_an_upgrade_reads_a_library_that_has_been_rebuilt_in_place(device: str, tmp_path: Path) -> None:
    path = shutil.copy(SERVICES, tmp_path / "library.so")
    with dwell.load(path, "Counter", device=device) as counter:
        counter.upgrade()
        os.replace(shutil.copy(BUILT / "libthree_libraries.so", tmp_path / "new.so"), path)
        with pytest.raises(dwell.Error, match=f"library {path}: it has no service `Counter`, only `Stepper`"):
            counter.upgrade()


def test_a_method_hides_the_control_of_its_name(start: Start) -> None:
    depot = start("Depot")
    assert depot.pause() == 7
    dwell.Handle.pause(depot)
    assert not depot.stats().resident


def test_each_thread_has_rings_of_its_own(start: Start) -> None:
    counter, together = start("Counter"), threading.Barrier(4)
    counter.pause()

    def fill_ring(_: int) -> list[dwell.Ticket[object]]:
        together.wait()
        tickets = list(iter(counter.next.try_submit, None))
        together.wait()
        return tickets

    with ThreadPoolExecutor(4) as pool:
        rings = list(pool.map(fill_ring, range(4)))
    counter.resume()
    assert list(map(len, rings)) == [128] * 4
    assert sorted(ticket.wait()[0] for ring in rings for ticket in ring) == list(range(1, 513))


def test_more_threads_than_rings_each_get_their_own_replies(start: Start) -> None:
    echo, together = start("Echo"), threading.Barrier(80)

    def call(number: int) -> bool:
        is_right = all(echo.line([number, turn] * 4).tolist() == [number, turn] * 4 for turn in range(5))
        together.wait()
        return is_right

    with ThreadPoolExecutor(80) as pool:
        assert all(pool.map(call, range(80)))


@pytest.mark.skipif(not getattr(sys, "_is_gil_enabled", lambda: True)(), reason="there is no GIL")
@pytest.mark.parametrize(("hold_gil", "other_thread_ran"), [(0.02, False), (0, True)])
def test_hold_gil_decides_whether_another_thread_runs_during_a_wait(
    start: Start, hold_gil: float, other_thread_ran: bool
) -> None:
    witness, ran = start("Witness", hold_gil=hold_gil), []

    def attempt() -> bool:
        go = threading.Event()
        thread = threading.Thread(target=lambda: ran.append(go.wait()))
        ran.clear()
        thread.start()
        go.set()
        witness.spin(2000)
        has_run = bool(ran)
        thread.join()
        return has_run

    # Python then takes the GIL from no thread. On a busy machine a call can outlast the hold, or the thread be late.
    interval = sys.getswitchinterval()
    sys.setswitchinterval(100)
    try:
        assert sum(attempt() == other_thread_ran for _ in range(20)) > 10
    finally:
        sys.setswitchinterval(interval)
    with pytest.raises(ValueError, match="`hold_gil` must be 0.02 at most"):
        start("Echo", hold_gil=1)


def test_every_benchmark_of_python_runs_and_checks_its_replies(device: str) -> None:
    rows = run(sys.executable, ROOT / "benches/python/call.py", SERVICES, 0.001, device=device).split()
    assert {row.split(",")[0] for row in rows} >= {"python_call", "python_struct", "python_await", "python_map"}
