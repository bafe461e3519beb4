"""Calls from Python. Prints rows of bench.csv: case,metric,value.

usage: call.py libtest_services.so [SCALE]

SCALE multiplies the number of rounds. The simulator needs one such as 0.01.
"""

import asyncio
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

import dwell

LIBRARY = sys.argv[1]
SCALE = float(sys.argv[2]) if len(sys.argv) > 2 else 1.0
ROUNDS = int(200_000 * SCALE)
WARM_UP = ROUNDS // 10
CHUNK = 1 << 18
"""Requests in one `map`, as in Rust's `stream` case."""
THREADS = 8

Rows = Iterator[tuple[str, float]]


def percentiles(nanoseconds: list[int]) -> Rows:
    for percent in (50, 99):
        yield f"p{percent}_us", float(np.percentile(nanoseconds[WARM_UP:], percent)) / 1e3


def chain(call: Callable[[Any], Any], value: Any, rounds: int = ROUNDS) -> tuple[Any, list[int]]:
    """Times individual calls, each of whose replies is the next request. It gives the last."""
    times, now = [], time.perf_counter_ns
    for _ in range(WARM_UP + rounds):
        start = now()
        value = call(value)
        times.append(now() - start)
    return value, times


def python_call() -> Rows:
    with dwell.load(LIBRARY, "Ping") as service:
        words, times = chain(service.ping, np.zeros(8, np.uint32))
    assert words.tolist() == [len(times)] * 8, "a wrong reply"
    return percentiles(times)


def python_struct() -> Rows:
    with dwell.load(LIBRARY, "StructPing") as service:
        reading, times = chain(service.ping, service.Reading(round=0, channel=1, gain=0.5, levels=[1, 2, 3, 4]))
    assert reading.round == len(times), "a wrong reply"
    return percentiles(times)


def python_keywords() -> Rows:
    """As `python_struct`, with the struct made from keywords and a field read from each reply."""
    with dwell.load(LIBRARY, "StructPing") as service:
        ping, levels = service.ping, np.zeros(4, np.float32)
        last, times = chain(lambda number: ping(round=number, channel=1, gain=0.5, levels=levels).round, 0)
    assert last == len(times), "a wrong reply"
    return percentiles(times)


def python_await() -> Rows:
    async def measure(service: dwell.Service) -> list[int]:
        words, times, now = np.zeros(8, np.uint32), [], time.perf_counter_ns
        for _ in range(WARM_UP + ROUNDS):
            start = now()
            words = await service.ping.call_async(words)
            times.append(now() - start)
        assert words.tolist() == [len(times)] * 8, "a wrong reply"
        return times

    with dwell.load(LIBRARY, "Ping") as service:
        return percentiles(asyncio.run(measure(service)))


def python_map() -> Rows:
    """Every reply is checked, outside the time."""
    chunks, took = max(1, int(256 * SCALE)), []
    halves = np.arange(CHUNK, dtype=np.uint32).repeat(2).reshape(-1, 2)
    with dwell.load(LIBRARY, "Wide") as service:
        for _ in range(2 + chunks):
            start = time.perf_counter_ns()
            replies = service.increment.map(halves)
            took.append(time.perf_counter_ns() - start)
            assert (replies == halves + 1).all(), "a wrong reply"
            halves = replies
    yield "ns_per_request", sum(took[2:]) / chunks / CHUNK


def python_keyed_threads_8() -> Rows:
    """As Rust's `keyed_threads_8`: each thread gives a worker of its own calls of 40 µs."""
    rounds, ready = ROUNDS // 20, threading.Barrier(THREADS + 1, timeout=60)

    def work(key: int) -> None:
        for _ in range(rounds // 10):
            service.work(key, 40)
        ready.wait()
        for _ in range(rounds):
            service.work(key, 40)

    with dwell.load(LIBRARY, "BusyWorkers") as service, ThreadPoolExecutor(THREADS) as pool:
        done = pool.map(work, range(THREADS))
        ready.wait()
        start = time.perf_counter_ns()
        list(done)
        yield "ns_per_request", (time.perf_counter_ns() - start) / THREADS / rounds


def python_beside_thread() -> Rows:
    """Calls of 40 µs beside a thread that never lets the GIL go, with `hold_gil` long enough for them."""
    is_done = threading.Event()

    def keep_busy() -> None:
        while not is_done.is_set():
            pass

    with dwell.load(LIBRARY, "Busy", hold_gil=0.001) as service, ThreadPoolExecutor() as pool:
        pool.submit(keep_busy)
        try:
            _, times = chain(service.work, 40, ROUNDS // 10)
        finally:
            is_done.set()
    yield from percentiles(times)
    yield "percent_over_1_ms", 100 * float(np.mean(np.array(times) > 1e6))


CASES = [
    python_call,
    python_struct,
    python_keywords,
    python_await,
    python_map,
    python_keyed_threads_8,
    python_beside_thread,
]

if __name__ == "__main__":
    for case in CASES:
        for metric, value in case():
            print(f"{case.__name__},{metric},{value:.3f}", flush=True)
