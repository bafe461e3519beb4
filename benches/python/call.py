"""The `call` case from Python. Prints rows of bench.csv: case,metric,value.

usage: call.py libtest_services.so
"""

import sys
import time

import numpy as np

import dwell

ROUNDS = 200_000


def measure(library: str) -> list[int]:
    """Nanoseconds of individual calls, after a tenth as many to warm up. Each reply is the next request."""
    with dwell.load(library, "Ping") as service:
        words, times, now = np.zeros(8, np.uint32), [], time.perf_counter_ns
        for _ in range(ROUNDS + ROUNDS // 10):
            start = now()
            words = service.ping(words)
            times.append(now() - start)
    assert words.tolist() == [len(times)] * 8, "a wrong reply"
    return times[-ROUNDS:]


if __name__ == "__main__":
    for percent, nanoseconds in zip((50, 99), np.percentile(measure(sys.argv[1]), (50, 99)), strict=True):
        print(f"python_call,p{percent}_us,{nanoseconds / 1e3:.3f}")
