"""One service for several processes."""

import multiprocessing
import os
import pickle
import subprocess
import sys
from copy import copy as shallow_copy
from pathlib import Path
from typing import Any

import numpy as np
import pytest

import dwell
from conftest import SERVICES, Start

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork.*:DeprecationWarning")


def work(depot: Any, number: int) -> tuple[Any, ...]:
    """Makes each kind of call."""
    source = dwell.Buffer.copy_of(np.float32([[number, 1]]), mapped=True, device=depot.device)
    target = dwell.Buffer.zeros(1, depot.Point, mapped=True, device=depot.device)
    depot.mirror(source, target)
    copied = np.zeros((1, 2), np.float32)
    depot.mirror(np.float32([[2, number]]), copied)
    return (
        depot.shift.submit(1, {"x": number, "y": 0}, 0.5).wait(),
        depot.shift.map(np.uint8([1, 2]), {"x": number, "y": 0}, 0.0)["x"].tolist(),
        [point.y for point in depot.tour(number, 3)],
        depot.survey(2, lambda point: depot.Zone(number)),
        (np.asarray(target)["y"].tolist(), copied.tolist()),
    )


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_shared_service_and_its_methods_go_to_a_pool(start: Start, tmp_path: Path, method: str) -> None:
    depot = start("Depot", share=tmp_path / "depot")
    with multiprocessing.get_context(method).Pool(2) as pool:
        replies = pool.starmap_async(work, [(depot, number) for number in range(6)]).get(60)
        old_tariffs = pool.map_async(depot.set_tariff, range(2, 30)).get(60)
    assert replies == [work(depot, number) for number in range(6)]
    assert replies[3][1:] == ([4, 5], [0, 3, 6], 6, ([3], [[3, 2]]))
    assert sorted([*old_tariffs, depot.set_tariff(1)]) == list(range(1, 30))


def test_a_forked_child_uses_the_service_and_the_methods_that_it_has_inherited(start: Start, tmp_path: Path) -> None:
    counter = start("Counter", share=tmp_path / "counter")
    unshared = start("Echo")
    advance = counter.next.options(timeout=20)

    def in_child() -> None:
        assert [advance()[0], advance.submit().wait()[0], counter.next()[0]] == [1, 2, 3]
        with pytest.raises(dwell.ForkedError):
            unshared.nothing()
        counter.close()

    child = multiprocessing.get_context("fork").Process(target=in_child)
    child.start()
    child.join(60)
    assert (child.exitcode, advance()[0]) == (0, 4)


def test_a_shallow_copy_needs_no_sharing(start: Start) -> None:
    counter = start("Counter")
    assert [shallow_copy(counter).next()[0], shallow_copy(counter.next)()[0], counter.next()[0]] == [1, 2, 3]


def test_a_copy_follows_a_restart_and_fails_only_when_it_is_used(start: Start, tmp_path: Path) -> None:
    counter = start("Counter", share=tmp_path / "counter")
    assert [pickle.loads(pickle.dumps(counter)).next()[0] for _ in range(100)] == list(range(1, 101))
    with counter.restart() as restarted:
        assert pickle.loads(pickle.dumps(restarted)).next()[0] == 1
    with start("Echo", share=tmp_path / "counter") as echo:
        copy = pickle.loads(pickle.dumps(counter))
        with pytest.raises(dwell.SharingError, match="its `Echo` has other methods or types"):
            copy.next()
        copy = pickle.loads(pickle.dumps(echo.calls))
    with pytest.raises(dwell.SharingError, match="no service is shared there"):
        copy()
    with pytest.raises(TypeError, match="only if it is shared"):
        pickle.dumps(start("Counter"))


def test_closing_a_copy_leaves_the_others_and_a_fresh_one_reaches_the_next_owner(start: Start, tmp_path: Path) -> None:
    with start("Counter", share=tmp_path / "counter") as counter:
        pickled = pickle.dumps(counter)
        kept = pickle.loads(pickled)
        with pickle.loads(pickled) as copy:
            assert [kept.next()[0], copy.next()[0]] == [1, 2]
        assert kept.next()[0] == 3
    with pytest.raises(dwell.StoppedError):
        kept.next()
    with pytest.raises(dwell.StoppedError):
        kept.stats()
    start("Counter", share=tmp_path / "counter")
    assert pickle.loads(pickled).next()[0] == 1


def test_an_attacher_is_refused_the_wrong_layout_and_the_owners_controls(start: Start, tmp_path: Path) -> None:
    path, classes = tmp_path / "store", dwell.classes(SERVICES)
    owner = start("Store", share=path)
    with pytest.raises(dwell.SharingError, match=r"other methods or types .*: it has no `\w+` where the client has"):
        classes["Echo"].attach(path)
    with classes["Store"].attach(path, timeout=20) as store:
        assert isinstance(store, classes["Store"]) and store.device == owner.device
        for refused in (store.pause, store.restart, store.upgrade, lambda: store.exchange(np.uint32([1]))):
            with pytest.raises(dwell.SharingError, match="only the owner can"):
                refused()
        assert (store.sum(np.uint64([2, 3])), store.stats().requests) == (5, 1)
    with pytest.raises(dwell.StoppedError):
        store.double_kept()
    assert owner.sum(np.uint64([1])) == 1


def test_a_killed_owner_is_an_error_of_its_own(device: str, tmp_path: Path) -> None:
    path = tmp_path / "depot"
    program = f"import dwell; own = dwell.load('{SERVICES}', 'Depot', share='{path}'); print(flush=True); input()"
    pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(
        [sys.executable, "-c", program], env={**os.environ, "DWELL_DEVICE": device}, **pipes
    ) as owner:
        assert owner.stdout and owner.stdout.readline()
        ticket = dwell.attach(path, timeout=60).await_free.submit(1)
        owner.kill()
    with pytest.raises(dwell.OwnerDiedError, match="`Depot` has died"):
        ticket.wait()
