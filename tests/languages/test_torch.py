"""Services beside PyTorch, on a GPU."""

import sys
import weakref
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import pytest

import dwell
from conftest import ROOT, SERVICES, needs_gpu, run

pytestmark = needs_gpu
torch = pytest.importorskip("torch")


@pytest.fixture
def echo() -> Iterator[dwell.Service]:
    with dwell.load(SERVICES, "Echo", device="cuda:0") as service:
        yield service


def words(count: int) -> "torch.Tensor":
    return torch.zeros(count, dtype=torch.int32, device="cuda").view(torch.uint32)


def test_a_tensor_is_used_in_place_after_the_work_that_produces_it(echo: dwell.Service) -> None:
    source, target = words(1000), words(1000)
    torch.cuda.synchronize()
    for value, stream in enumerate([torch.cuda.default_stream(), torch.cuda.Stream()] * 10):
        with torch.cuda.stream(stream):
            torch.cuda._sleep(20_000_000)
            source.view(torch.int32).fill_(value)
            assert echo.reverse(source, target) == 1000 * value
            assert target.view(torch.int32).sum().item() == 1000 * value


def test_cupy_and_host_tensors_are_taken_too(echo: dwell.Service) -> None:
    cupy = pytest.importorskip("cupy")
    on_host = torch.zeros(3, dtype=torch.uint32)
    with cupy.cuda.Stream(non_blocking=True):
        assert echo.reverse(cupy.asarray([1, 2, 3], "uint32"), on_host) == 6
    assert on_host.tolist() == [3, 2, 1]


def test_a_wrong_tensor_is_named(echo: dwell.Service) -> None:
    with pytest.raises(TypeError, match="argument `from` of `reverse`: expected uint32, got float32"):
        echo.reverse(torch.zeros(4, device="cuda"), words(4))
    with pytest.raises(ValueError, match="argument `to` of `reverse`: it is not contiguous"):
        echo.reverse(words(4), words(8)[::2])
    with pytest.raises(TypeError, match="argument `words` of `line`: it travels inline"):
        echo.line(words(8))
    both = words(8)
    with pytest.raises(ValueError, match="argument `to` of `reverse`: it overlaps `from`"):
        echo.reverse(both[:5], both[3:])
    assert echo.reverse(words(0), words(0)) == 0


def test_a_request_that_outlives_its_call_keeps_its_tensor() -> None:
    tensor = words(4)
    alive = weakref.ref(tensor)
    with dwell.load(SERVICES, "Unruly", device="cuda:0", timeout=1) as unruly:
        try:
            unruly.dawdle(1300, tensor)
        except TimeoutError:
            del tensor
        assert alive() is not None
        assert unruly.get(1) == 1
    assert alive() is None


def test_training_gives_the_same_loss_beside_a_busy_service() -> None:
    def train(mode: str) -> dict[str, float]:
        script = ROOT / "benches/python/training.py"
        rows = (line.split(",") for line in run(sys.executable, script, SERVICES, mode, device="cuda:0").split())
        return {metric: float(value) for _, metric, value in rows}

    with ThreadPoolExecutor() as pool:
        alone, busy = pool.map(train, ["alone", "busy"])
    assert busy["calls"] > 100
    assert 0 < busy["loss"] == alone["loss"] < 0.3
