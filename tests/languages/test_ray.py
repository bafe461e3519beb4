"""Services as Ray actors, on a local cluster of two nodes. They run on the simulator."""

import os
import sys
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import pytest

import dwell
from conftest import BUILT, ROOT, SERVICES, run

pytestmark = pytest.mark.skipif(not find_spec("ray"), reason="Ray is not installed")

EXAMPLES = ROOT / "python/examples"
COLLECTION = BUILT / "examples/libsearch_collection.so"
DIGITS = [np.load(ROOT / f"examples/search/data/digits-{part}.npy") for part in ("base", "queries")]


def reference(base: Any, queries: Any, k: int) -> list[str]:
    """The exact answers, for numbers whose distances need no rounding."""
    lines = ["query,rank,row,distance"]
    for number, query in enumerate(queries):
        distances = ((base.astype(np.float64) - query) ** 2).sum(axis=1)
        rows = np.argsort(distances, kind="stable")[:k]
        lines += [f"{number},{rank},{row},{distances[row]:.10g}" for rank, row in enumerate(rows)]
    return lines


@pytest.fixture(scope="module")
def ray(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Any]:
    """Ray, connected to a cluster that reaches no other host."""
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(EXAMPLES)
        before = dict(os.environ)
        from ray_search import keep_ray_on_loopback

        keep_ray_on_loopback(tmp_path_factory.mktemp("home"))
        # A cluster that `ray.init` did not start reports even that its statistics are off, unless this is no address.
        os.environ.update(RAY_USAGE_STATS_REPORT_URL="nowhere", DWELL_DEVICE="sim")
        import ray
        from ray.cluster_utils import Cluster

        import dwell.ray  # noqa: F401

        cluster = Cluster()
        try:
            for _ in range(2):
                cluster.add_node(num_cpus=2, num_gpus=0, include_dashboard=False, object_store_memory=80 << 20)
            with ray.init(address=cluster.address):
                yield ray
        finally:
            cluster.shutdown()
            os.environ.clear()
            os.environ.update(before)


def test_the_sharded_search_gives_the_reference_answers_though_an_actor_is_killed(ray: Any, tmp_path: Path) -> None:
    from ray_search import Shards

    base, queries = DIGITS
    shards = Shards(BUILT / "examples/libsearch_service.so", base, False, 2, tmp_path)

    def places() -> list[tuple[str, int]]:
        def place(_: object) -> tuple[str, int]:
            return ray.get_runtime_context().get_node_id(), os.getpid()

        return ray.get([actor.__ray_call__.remote(place) for actor in shards.actors])

    before = places()
    assert before[0][0] != before[1][0]
    lines = []
    for line in shards.csv(queries, 10):
        lines.append(line)
        if len(lines) == 1000:
            os.kill(before[1][1], 9)
    assert lines == reference(base, queries, 10)
    assert [now[1] == then[1] for now, then in zip(places(), before, strict=True)] == [True, False]


def test_a_restarted_collection_has_its_rows(ray: Any, tmp_path: Path) -> None:
    from ray_search import Shards

    base, queries = DIGITS[0][:300], DIGITS[1][:3]
    shards = Shards(COLLECTION, base, False, 1, tmp_path)
    os.kill(ray.get(shards.actors[0].__ray_call__.remote(lambda _: os.getpid())), 9)
    assert list(shards.csv(queries, 2)) == reference(base, queries, 2)


def test_an_actor_has_the_services_methods_and_goes_on_from_its_snapshot_after_a_panic(
    ray: Any, tmp_path: Path
) -> None:
    (depot,) = dwell.ray.start(SERVICES, "Depot", count=1, snapshots=tmp_path / "new")
    assert ray.get(depot.shift.remote(1, {"x": 2, "y": 3}, by=0.5)).y == 3.5
    assert [point.y for point in ray.get(depot.tour.remote(2, 3))] == [0, 2, 4]
    assert ray.get(depot.map.remote("set_tariff", np.float32([2, 3]))).tolist() == [1, 2]
    with pytest.raises(dwell.HandlerError, match="Refusal.None_"):
        ray.get(depot.accept.remote(0))
    ray.get([depot.snapshot.remote(), depot.set_tariff.remote(4)])
    with pytest.raises(dwell.PanicError, match="`Depot::ends` panicked"):
        ray.get(depot.ends.remote(np.zeros((0, 2), np.float32)))
    assert ray.get(depot.set_tariff.remote(5)) == 3
    with pytest.raises(ValueError, match="`name` must be one of the services .* Depot"):
        dwell.ray.start(SERVICES)


def test_each_node_gets_an_actor_and_a_later_start_goes_on_from_their_snapshots(ray: Any, tmp_path: Path) -> None:
    folder = tmp_path
    for expected in ([1, 1], [2, 2]):
        actors = dwell.ray.start(SERVICES, "Depot", snapshots=folder)
        old_tariffs = ray.get([actor.set_tariff.remote(2) for actor in actors])
        ray.get([actor.snapshot.remote() for actor in actors])
        assert old_tariffs == expected
    with pytest.raises(dwell.SnapshotError, match="Depot-0-of-2.snapshot is of another number of actors than 1"):
        dwell.ray.start(SERVICES, "Depot", count=1, snapshots=folder)
    (folder / "Depot-1-of-2.snapshot").write_bytes(b"DWELL")
    with pytest.raises(dwell.SnapshotError, match="truncated"):
        dwell.ray.start(SERVICES, "Depot", snapshots=folder)


def test_the_example_starts_a_cluster_of_its_own_and_searches_floats(tmp_path: Path) -> None:
    base, queries = (part[:rows, 3:24].astype(np.float32) / 4 for part, rows in zip(DIGITS, (59, 2), strict=True))
    files = [tmp_path / "base.npy", tmp_path / "queries.npy"]
    np.save(files[0], base)
    np.save(files[1], queries)
    output = run(sys.executable, EXAMPLES / "ray_search.py", COLLECTION, *files, "--shards", 3, "-k", 25)
    assert output.splitlines() == reference(base, queries, 25)
