"""DWELL_BUILT names the folder where cargo put libdwell.so, with the exported services beside it and in `examples`.

It also has `services.pyi` and `services.h`, which `cargo dwell` has written for the test services.
"""

import ctypes
import os
import subprocess
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pytest

import dwell

ROOT = Path(__file__).parents[2]
BUILT = Path(os.environ["DWELL_BUILT"]).resolve()
SERVICES = BUILT / "examples/libtest_services.so"

Start = Callable[..., dwell.Service]


def has_gpu() -> bool:
    if os.environ.get("DWELL_DEVICE", "").startswith("cuda"):
        return True
    try:
        return bool(ctypes.CDLL("libcuda.so.1").cuInit(0) == 0)
    except OSError:
        return False


needs_gpu = pytest.mark.skipif(not has_gpu(), reason="there is no GPU")


@pytest.fixture(params=["sim", pytest.param("cuda:0", marks=needs_gpu)])
def device(request: pytest.FixtureRequest) -> str:
    return str(request.param)


@pytest.fixture
def start(device: str) -> Iterator[Start]:
    """Starts a test service, which is closed after the test."""
    with ExitStack() as stack:

        def start(name: str, **settings: Any) -> dwell.Service:
            return stack.enter_context(dwell.load(SERVICES, name, device=device, **settings))

        yield start


def run(*command: object, device: str = "sim") -> str:
    """Gives the output of a command that must succeed."""
    environment = {**os.environ, "DWELL_DEVICE": device}
    done = subprocess.run(list(map(str, command)), env=environment, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
