"""Starting, waiting for and closing a service from Python."""

import gc
import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import dwell
from conftest import SERVICES, Start, run


def test_a_panic_is_an_exception_and_other_services_go_on(start: Start) -> None:
    unruly, echo = start("Unruly"), start("Echo")
    with pytest.raises(
        dwell.PanicError, match=r"`Unruly::fail_in` panicked in block 0, lane 5 at .*unruly.rs:\d+: this lane"
    ):
        unruly.fail_in(5, 5)
    assert echo.calls() == 0


def test_stack_size_sets_how_deep_a_handler_may_recurse(start: Start) -> None:
    with pytest.raises(dwell.PanicError, match="stack overflow"):
        start("Deep").in_handler(50_000_000)
    with pytest.raises(dwell.Error, match="524288 at most"):
        start("Deep", stack_size=1 << 20)
    # The simulator has room for only one of these at a time.
    with start("Deep", stack_size=24 << 10) as deep:
        answer = deep.in_handler(150)
    assert start("Deep", stack_size=32 << 10).in_handler(150) == answer


def test_a_closed_service_says_so(device: str) -> None:
    with dwell.load(SERVICES, "Echo", device=device) as echo:
        assert (echo.name, echo.device == "the simulator") == ("Echo", device == "sim")
    with pytest.raises(dwell.StoppedError):
        echo.calls()
    echo.close()


def test_a_service_lasts_as_long_as_any_of_its_methods(device: str) -> None:
    # More than either device runs at once.
    for _ in range(40):
        calls = dwell.load(SERVICES, "Echo", device=device).calls
        gc.collect(0)
        assert calls() == 0


def test_a_bad_load_names_its_cause(tmp_path: Path) -> None:
    (tmp_path / "text.so").write_text("not a library")
    for path in (tmp_path / "text.so", tmp_path / "absent.so"):
        with pytest.raises(dwell.Error, match=path.name):
            dwell.load(path, device="sim")
    with pytest.raises(ValueError, match="`timeout` must be 0 or more"):
        dwell.load(SERVICES, "Echo", timeout=-1)


def test_a_timeout_says_what_was_running(start: Start) -> None:
    with pytest.raises(TimeoutError, match="`Unruly::dawdle` did not finish within 500ms: it had started"):
        start("Unruly", timeout=0.5).dawdle(800, np.zeros(1, np.uint32))


def test_other_threads_run_during_a_long_wait(start: Start) -> None:
    witness, waiting = start("Witness"), threading.Event()

    def call() -> None:
        waiting.set()
        witness.spin(500_000)

    # Python then takes the GIL from no thread, so this one runs only if the call lets go.
    interval = sys.getswitchinterval()
    sys.setswitchinterval(100)
    try:
        with ThreadPoolExecutor() as pool:
            done = pool.submit(call)
            waiting.wait()
            assert not done.done()
            done.result()
    finally:
        sys.setswitchinterval(interval)


def test_ctrl_c_ends_a_wait_and_the_service_goes_on(start: Start) -> None:
    witness, returned = start("Witness"), []
    # Python installs no handler if it starts with the signal ignored, as a background job does.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
        with pytest.raises(KeyboardInterrupt):
            # A wait that ignored the signal would append before Python looked.
            returned.extend(map(witness.spin, [1_500_000]))
    finally:
        signal.signal(signal.SIGINT, inherited)
    assert returned == []
    assert witness.halve(8) == 4


def test_a_process_exits_with_a_service_open(device: str) -> None:
    program = f"import dwell; echo = dwell.load('{SERVICES}', 'Echo'); print(echo.calls())"
    assert run(sys.executable, "-c", program, device=device) == "0\n"


FORKS = """
import multiprocessing, sys, numpy as np, dwell

def child():
    calls = (lambda: echo.line(np.full(8, 111, "u4")), lambda: echo.line([111] * 8))
    for use in (*calls, lambda: dwell.load(path, "Echo")):
        try:
            use()
        except dwell.ForkedError as error:
            print("spawn" in str(error), flush=True)
    echo.close()

path = sys.argv[1]
echo = dwell.load(path, "Echo")
process = multiprocessing.get_context("fork").Process(target=child)
process.start()
process.join()
print(process.exitcode, echo.line([222] * 8)[0], echo.calls())
"""


def test_a_forked_child_gets_errors_and_leaves_its_parent_alone(device: str) -> None:
    assert run(sys.executable, "-c", FORKS, SERVICES, device=device) == "True\nTrue\nTrue\n0 222 1\n"
