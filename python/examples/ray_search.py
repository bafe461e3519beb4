"""Prints each query's nearest rows as `search` does, with the rows shared out among Ray actors.

cargo build --release -p search --example search_collection
python ray_search.py target/release/examples/libsearch_collection.so BASE.npy QUERIES.npy --shards 2

It joins the cluster that RAY_ADDRESS names, and without that starts one on this machine. Every node must have
dwell, and the library at the same path.
"""

import argparse
import contextlib
import os
import site
import sys
import tempfile
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import dwell

CHUNK = 16
"""The services take rows in chunks of so many bytes."""
PAGE = 16
"""The most keys that one call gives. A key is a distance above a row's number."""
IN_FLIGHT = 32


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("library", type=Path, help="libsearch_collection.so, or for few bytes libsearch_service.so")
    parser.add_argument("base", type=Path, help="the rows to search: a .npy file of u8 or floats")
    parser.add_argument("queries", type=Path, help="such a file, as wide as the rows")
    parser.add_argument("--shards", type=int, required=True, help="how many actors hold the rows")
    parser.add_argument("-k", type=int, default=10, help="neighbours for each query")
    parser.add_argument("--snapshots", type=Path, help="a folder that all nodes share, if there are several machines")
    arguments = parser.parse_args()
    if min(arguments.shards, arguments.k) < 1:
        parser.error("--shards and -k must be 1 or more")
    return arguments


def read(path: Path) -> NDArray[Any]:
    """A row is all that an item of the first axis has."""
    array: NDArray[Any] = np.load(path, mmap_mode="r")
    if array.ndim < 2 or not (array.dtype == np.uint8 or array.dtype.kind == "f"):
        raise ValueError(f"{path} must have rows of u8 or floats, and has {array.dtype} with shape {array.shape}")
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        raise ValueError(f"{path} has a value that is not finite")
    return array.reshape(len(array), np.prod(array.shape[1:]))


def in_chunks(rows: NDArray[Any], floats: bool) -> NDArray[np.uint8]:
    """The rows' bytes. Zeros fill each one's last chunk, and add nothing to a distance."""
    data = np.ascontiguousarray(rows, np.float32 if floats else np.uint8).view(np.uint8)
    return np.pad(data, [(0, 0), (0, -data.shape[1] % CHUNK)])


def keep_ray_on_loopback(home: Path) -> None:
    """Sets the environment of a local cluster that reaches no other host. Ray reads it when it is imported."""
    # Even with statistics off, Ray asks the clouds' metadata hosts where it runs, unless its home has this file.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    os.environ.update(HOME=str(home), PYTHONUSERBASE=site.getuserbase())
    os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")


class Shards:
    """The rows, as a run of them in each actor."""

    def __init__(self, library: Path, base: NDArray[Any], floats: bool, count: int, snapshots: Path) -> None:
        import ray

        import dwell.ray

        self.floats = floats
        self.starts = [len(base) * i // count for i in range(count + 1)]
        runs = [in_chunks(base[start:end], floats) for start, end in zip(self.starts, self.starts[1:], strict=False)]
        # `Index` keeps its rows on chip, with a distance for each. `Collection` keeps only the query there.
        is_on_chip = "Index" in dwell.classes(library)
        if is_on_chip and floats:
            raise ValueError(f"{library} searches only bytes; use libsearch_collection.so")
        room = max(run.nbytes + 4 * len(run) + CHUNK if is_on_chip else run.shape[1] for run in runs)
        # A search changes nothing that a later one reads, so Ray may repeat one that a restart has cut short.
        retry = {"max_task_retries": 10}
        self.actors = dwell.ray.start(
            library, count=count, snapshots=snapshots, actor_options=retry, spare_on_chip=room
        )
        for actor, run in zip(self.actors, runs, strict=True):
            ray.get(actor.load.remote(run, len(run), *([] if is_on_chip else [int(floats)])))
        ray.get([actor.snapshot.remote() for actor in self.actors])

    def search(self, queries: NDArray[Any], k: int) -> Iterator[list[int]]:
        """Each query's least `k` keys."""
        asked: deque[tuple[NDArray[np.uint8], list[Any]]] = deque()
        for query in in_chunks(queries, self.floats):
            asked.append((query, [actor.nearest.remote(0, min(k, PAGE), query) for actor in self.actors]))
            if len(asked) == IN_FLIGHT:
                yield self._merge(*asked.popleft(), k)
        while asked:
            yield self._merge(*asked.popleft(), k)

    def _merge(self, query: NDArray[np.uint8], first_pages: list[Any], k: int) -> list[int]:
        import ray

        keys = []
        for actor, page, start, end in zip(self.actors, first_pages, self.starts, self.starts[1:], strict=False):
            wanted = min(k, end - start)
            own = ray.get(page).tolist()[:wanted]
            while len(own) < wanted:
                more = min(wanted - len(own), PAGE)
                own += ray.get(actor.nearest.remote(own[-1] + 1, more, query)).tolist()[:more]
            keys += [key + start for key in own]
        return sorted(keys)[:k]

    def csv(self, queries: NDArray[Any], k: int) -> Iterator[str]:
        yield "query,rank,row,distance"
        for number, keys in enumerate(self.search(queries, k)):
            for rank, key in enumerate(keys):
                bits, row = divmod(key, 2**32)
                as_float = np.uint32(bits).view(np.float32)
                yield f"{number},{rank},{row},{np.format_float_positional(as_float, trim='-') if self.floats else bits}"


def main() -> None:
    arguments = parse_arguments()
    base, queries = read(arguments.base), read(arguments.queries)
    if base.shape[1] != queries.shape[1] or base.size == 0:
        raise ValueError(f"there must be rows, as wide as the queries; the shapes are {base.shape} and {queries.shape}")
    floats = "f" in (base.dtype.kind, queries.dtype.kind)
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=arguments.snapshots)))
        is_local = not os.environ.get("RAY_ADDRESS")
        if is_local:
            keep_ray_on_loopback(folder)
        import ray

        local: dict[str, Any] = {"address": "local", "include_dashboard": False} if is_local else {}
        stack.enter_context(ray.init(log_to_driver=False, **local))
        shards = Shards(arguments.library, base, floats, min(arguments.shards, len(base)), folder)
        devices = ", ".join(ray.get([actor.device.remote() for actor in shards.actors]))
        print(f"searching {len(base)} rows of {base.shape[1]} on {devices}", file=sys.stderr)
        for line in shards.csv(queries, arguments.k):
            print(line)


if __name__ == "__main__":
    try:
        main()
    except (OSError, ValueError, dwell.Error) as error:
        sys.exit(f"error: {error}")
