"""`dwell.Buffer`, and its exchange with other libraries. Those that are not installed are skipped."""

import gc
import weakref

import numpy as np
import pytest

import dwell
from conftest import SERVICES, Start, needs_gpu


@pytest.mark.parametrize("mapped", [False, True])
def test_buffers_are_reused_on_the_fast_path(
    start: Start, device: str, mapped: bool, monkeypatch: pytest.MonkeyPatch
) -> None:
    echo = start("Echo")
    source = dwell.Buffer.copy_of(np.arange(4, dtype="u4"), mapped=mapped, device=device)
    target = dwell.Buffer.zeros(4, np.uint32, mapped=mapped, device=device)
    monkeypatch.delattr(dwell.Method, "_convert")
    assert echo.reverse(source, target) == 6 and target.read().tolist() == [3, 2, 1, 0]
    source.write([10, 20], start=2)
    assert echo.reverse.submit(source, to=target).wait() == 31 and target.read(0, 3).tolist() == [20, 10, 1]
    assert (len(target), target.shape, target.nbytes, target.dtype, target.is_mapped) == (4, (4,), 16, "u4", mapped)


def test_a_mapped_buffer_is_seen_in_place_and_its_views_keep_its_memory(start: Start, device: str) -> None:
    depot = start("Depot")
    source, target = (dwell.Buffer.zeros(1000, depot.Point, mapped=True, device=device) for _ in range(2))
    np.asarray(source)["x"] = np.arange(1000)
    view, memory = np.asarray(target), memoryview(target)
    depot.mirror(source, target)
    del source, target
    gc.collect()
    # These would take the freed memory.
    others = [dwell.Buffer.zeros(1000, depot.Point, mapped=True, device=device) for _ in range(4)]
    assert view["y"].tolist() == list(range(1000)) and memory.nbytes == others[0].nbytes


def test_a_wrong_use_of_a_buffer_is_named(start: Start, device: str) -> None:
    echo, words = start("Echo"), dwell.Buffer.zeros(4, "u4", device=device)
    for view in (np.asarray, memoryview):
        with pytest.raises(BufferError, match="in device memory"):
            view(words)
    with pytest.raises(TypeError, match="argument `from` of `reverse`: expected uint32, got float32"):
        echo.reverse(dwell.Buffer.zeros(4, "f4", device=device), words)
    with pytest.raises(ValueError, match="argument `to` of `reverse`: it overlaps `from`"):
        echo.reverse(words, words)
    with pytest.raises(ValueError, match="another device"):
        echo.reverse(dwell.Buffer.zeros(4, "u4", device="sim:t4"), words)
    with pytest.raises(TypeError, match="expected uint32, got int64"):
        words.write(np.zeros(4, "i8"))
    with pytest.raises(TypeError, match="expected uint32, got float"):
        words.write([0.5] * 4)
    with pytest.raises(ValueError, match=r"has shape \(4,\), got \(3,\)"):
        words.write([1, 2, 3])
    with pytest.raises(ValueError, match="has 4 rows, and not those from 3 to 5"):
        words.write([1, 2], start=3)
    with pytest.raises(dwell.Error, match="cannot allocate"):
        dwell.Buffer.zeros((2**40, 2**40), "u1", device=device)
    with pytest.raises(TypeError, match="`Buffer.zeros`"):
        dwell.Buffer(4)


def test_a_kept_buffer_changes_owner_unless_it_has_been_viewed(start: Start, device: str) -> None:
    store = start("Store")
    given, viewed = (dwell.Buffer.copy_of(np.array([4, 5], "u4"), mapped=True, device=device) for _ in range(2))
    store.exchange(given)
    for use in (given.read, lambda: store.exchange(given), lambda: memoryview(given)):
        with pytest.raises(ValueError, match="has been given to a service"):
            use()
    np.asarray(viewed)
    with pytest.raises(ValueError, match="has had a view of it"):
        store.exchange(viewed)
    assert store.exchange([]).tolist() == [4, 5]


class OnlyDLPack:
    """An array that offers nothing else."""

    def __init__(self, array: object) -> None:
        self.array = array

    def __dlpack__(self, **options: object) -> object:
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.array.__dlpack_device__()


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.1.0", reason="this NumPy exports no read-only array")
def test_numpy_and_the_simulator_share_memory_through_dlpack_both_ways() -> None:
    array = np.arange(6, dtype="u4")
    alive = weakref.ref(array)
    source, target = dwell.Buffer.from_dlpack(array, device="sim"), dwell.Buffer.zeros((2, 3), "u4", device="sim")
    view = np.from_dlpack(target)
    array[0] = 9
    del array
    with dwell.load(SERVICES, "Echo", device="sim") as echo:
        assert echo.reverse(source, target) == 24 and view.tolist() == [[5, 4, 3], [2, 1, 9]]
        assert echo.reverse(OnlyDLPack(view.reshape(-1)), source) == 24
        fixed = np.zeros(6, "u4")
        fixed.flags.writeable = False
        with pytest.raises(TypeError, match="argument `to` of `reverse`: the method writes it, and it is read-only"):
            echo.reverse(source, dwell.Buffer.from_dlpack(fixed, device="sim"))
    assert alive() is not None
    del source
    gc.collect()
    assert alive() is None
    with pytest.raises(ValueError, match="not contiguous"):
        dwell.Buffer.from_dlpack(view.T, device="sim")


def test_pytorch_shares_memory_both_ways(start: Start, device: str) -> None:
    torch = pytest.importorskip("torch")
    depot, place = start("Depot"), "cpu" if device == "sim" else device
    tensor = torch.arange(6, dtype=torch.float32, device=place).reshape(3, 2)
    target = dwell.Buffer.zeros((3, 2), "f4", device=device)
    view = torch.from_dlpack(target)
    for source in (dwell.Buffer.from_dlpack(tensor, device=device), OnlyDLPack(tensor), tensor):
        target.write(np.zeros((3, 2), "f4"))
        depot.mirror(source, target)
        assert view.device == tensor.device and view.tolist() == [[1, 0], [3, 2], [5, 4]]
    halves = dwell.Buffer.from_dlpack(torch.ones(3, dtype=torch.bfloat16, device=place), device=device)
    assert halves.read().tobytes() == b"\x80\x3f" * 3


def test_jax_shares_memory_both_ways(start: Start, device: str, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax = pytest.importorskip("jax")
    echo, place = start("Echo"), jax.devices("cpu" if device == "sim" else "gpu")[0]
    array = jax.device_put(np.arange(5, dtype="u4"), place) + 1
    for source in (dwell.Buffer.from_dlpack(array, device=device), array):
        target = dwell.Buffer.zeros(5, "u4", device=device)
        assert echo.reverse(source, target) == 15
        result = jax.numpy.from_dlpack(target)
        assert result.device == place and result.tolist() == [5, 4, 3, 2, 1]


@needs_gpu
def test_cupy_shares_memory_both_ways() -> None:
    cupy = pytest.importorskip("cupy")
    target = dwell.Buffer.zeros(3, "u4", device="cuda:0")
    views = cupy.from_dlpack(target), cupy.asarray(target)
    with dwell.load(SERVICES, "Echo", device="cuda:0") as echo, cupy.cuda.Stream(non_blocking=True):
        assert echo.reverse(dwell.Buffer.from_dlpack(cupy.arange(3, dtype="u4"), device="cuda:0"), target) == 3
    assert [view.tolist() for view in views] == [[2, 1, 0]] * 2
    with pytest.raises(TypeError, match="it is on the host"):
        dwell.Buffer.from_dlpack(np.zeros(3), device="cuda:0")


def test_a_buffer_of_a_gpu_is_exported_as_cuda_memory(monkeypatch: pytest.MonkeyPatch) -> None:
    """With no GPU, one of the simulator's buffers stands in, and only dwell reads the capsule."""
    buffer = dwell.Buffer.zeros((2, 3), "f4", device="sim")
    monkeypatch.setattr(dwell.Buffer, "__dlpack_device__", lambda _: (2, 5))
    capsule = buffer.__dlpack__(stream=1)
    assert dwell._native.read_capsule(capsule)["device"] == (2, 5)
