"""Services as Ray actors, one on each GPU of a cluster or of one machine. It needs `pip install dwell[ray]`.

Ray places the actors, carries their calls, and starts one again when its process or its node dies.
"""

import logging
import math
import os
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, SupportsIndex, Unpack

import ray

from . import _library
from ._errors import DeviceLostError, PanicError, SnapshotError
from ._handle import Handle, Settings, Stats
from ._records import Struct, Variant
from ._stream import Stream

__all__ = ["ServiceActor", "start"]


def start(
    library: str | os.PathLike[str],
    name: str | None = None,
    *,
    count: int | None = None,
    snapshots: str | os.PathLike[str] | None = None,
    actor_options: Mapping[str, Any] | None = None,
    start_timeout: float = 120.0,
    **settings: Unpack[Settings],
) -> list[Any]:
    """Starts a service in each of some actors, waits for them all, and gives Ray's handles. Call `ray.init` first.

    An actor has the service's methods, as in `actor.scale.remote(2.0)`, and those of `ServiceActor`.

    Args:
        library: The library's file, which every node must have at this path.
        name: The service's type, if the library has several.
        count: How many actors. The default is one for each GPU, or on the simulator for each node. More share GPUs.
        snapshots: A folder that every node has at this path, with a file for each actor. An actor starts from its
            file if that is there, and so does one that Ray restarts. Without this, both are from `init`.
        actor_options: Ray's options for each actor. Unless they say otherwise it is restarted up to ten times, and a
            call that was under way fails. `max_task_retries` has such calls made again, so they may run twice.
        start_timeout: Seconds within which Ray must have found room for the actors, and started them.
        settings: Those of `dwell.load`.
    """
    if not ray.is_initialized():
        raise RuntimeError("call `ray.init` before `dwell.ray.start`")
    settings.setdefault("device", os.environ.get("DWELL_DEVICE") or None)
    gpus = int(ray.cluster_resources().get("GPU", 0)) if (settings["device"] or "cuda").startswith("cuda") else 0
    if count is None:
        count = gpus or sum(node["Alive"] for node in ray.nodes())  # type: ignore[no-untyped-call]
    if count < 1:
        raise ValueError(f"`count` must be 1 or more, not {count}")
    share_of_gpu = math.floor(1e4 / math.ceil(count / gpus)) / 1e4 if gpus else 0
    # With a whole core each, only as many would start as there are cores. With none, Ray would place them at random.
    defaults = {"num_cpus": 0.001, "num_gpus": share_of_gpu, "max_restarts": 10, "scheduling_strategy": "SPREAD"}

    name, methods = _find_service(library, name)
    actor_class: Any = ray.remote(type(name, (ServiceActor,), {method: _forwarder(method) for method in methods}))
    actor_class = actor_class.options(**{**defaults, **(actor_options or {})})
    files = [None] * count if snapshots is None else _snapshot_files(Path(snapshots).absolute(), name, count)
    actors = [actor_class.remote(os.path.abspath(library), name, file, settings) for file in files]
    try:
        ray.get([actor._dwell_check.remote() for actor in actors], timeout=start_timeout)
    except BaseException as error:
        for actor in actors:
            ray.kill(actor)
        if isinstance(error, ray.exceptions.GetTimeoutError):
            raise TimeoutError(
                f"Ray has not started {count} actors in {start_timeout:g} s; are its GPUs free?"
            ) from None
        raise
    return actors


def _snapshot_files(folder: Path, name: str, count: int) -> list[Path]:
    files = [folder / f"{name}-{number}-of-{count}.snapshot" for number in range(count)]
    if others := set(folder.glob(f"{name}-*-of-*.snapshot")) - set(files):
        raise SnapshotError(
            f"{min(others)} is of another number of actors than {count}; keep that, or use another folder"
        )
    return files


def _find_service(library: str | os.PathLike[str], name: str | None) -> tuple[str, list[str]]:
    """A service's name, and those of its methods."""
    manifests = {manifest.name: manifest for manifest in _library.services_in(library)}
    if name is None and len(manifests) == 1:
        (name,) = manifests
    if name not in manifests:
        raise ValueError(f"`name` must be one of the services of {library}: {', '.join(manifests)}")
    return name, list(manifests[name].methods)


def _forwarder(method: str) -> Callable[..., Any]:
    def call(self: ServiceActor, *values: Any, **named: Any) -> Any:
        return self._dwell_run(lambda service: service.methods[method](*values, **named))

    return call


def _load(library: str, name: str, snapshot: Path | None, settings: Settings) -> Handle:
    if snapshot is None:
        return _library.load(library, name, **settings)
    if snapshot.exists():
        restoring: Settings = {**settings, "restore": snapshot}
        return _library.load(library, name, **restoring)
    if _is_restarted():
        raise SnapshotError(f"this node has no {snapshot}; `snapshots` must be a folder that all nodes share")
    # With a file from the start, a restart can tell that one is missing.
    service = _library.load(library, name, **settings)
    snapshot.parent.mkdir(parents=True, exist_ok=True)
    Handle.snapshot(service, snapshot)
    return service


def _is_restarted() -> bool:
    # Ray's own code for this uses a call that Ray has deprecated.
    with warnings.catch_warnings(action="ignore"):
        return bool(ray.get_runtime_context().was_current_actor_reconstructed)


class _Pickled:
    """Arrives as the value that it holds. Ray would send a struct or a variant as plain `bytes`."""

    def __init__(self, value: Struct | Variant) -> None:
        self._value = value

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        return self._value.__reduce_ex__(protocol)


class ServiceActor:
    """What every actor has. A method of the service's own hides one of the same name.

    Only a call's reply comes back, and a stream comes as a list. After a panic, the actor goes on from its snapshot.
    """

    def __init__(self, library: str, name: str, snapshot: Path | None, settings: Settings) -> None:
        self._dwell_snapshot = snapshot
        # Raised from here, an error would reach the caller only as the text of an `ActorDiedError`.
        try:
            self._dwell_started: Handle | Exception = _load(library, name, snapshot, settings)
        except Exception as error:
            self._dwell_started = error

    def _dwell_check(self) -> None:
        self._dwell_service()

    def _dwell_service(self) -> Handle:
        if isinstance(self._dwell_started, Exception):
            raise self._dwell_started
        return self._dwell_started

    def _dwell_run(self, call: Callable[[Handle], Any]) -> Any:
        service, snapshot = self._dwell_service(), self._dwell_snapshot
        try:
            reply = call(service)
            if isinstance(reply, Stream):
                return list(reply)
            return _Pickled(reply) if isinstance(reply, Struct | Variant) else reply
        except PanicError:
            self._dwell_started = Handle.restart_from(service, snapshot) if snapshot else Handle.restart(service)
            raise
        except DeviceLostError:
            logging.getLogger("dwell").exception(
                "only a new process can use the GPU, so this actor ends for Ray to restart"
            )
            os._exit(1)

    def map(self, method: str, *values: Any, **named: Any) -> Any:
        """As `Method.map`, for the method with this name. Ray's cost is then paid once for all the items."""
        return self._dwell_run(lambda service: service.methods[method].map(*values, **named))

    def snapshot(self) -> None:
        """Saves the state that the actor goes on from after a restart. Whatever changes after this is then lost."""
        snapshot = self._dwell_snapshot
        if snapshot is None:
            raise SnapshotError("the actor has no file for a snapshot; start it with `snapshots=FOLDER`")
        self._dwell_run(lambda service: Handle.snapshot(service, snapshot))

    def stats(self) -> Stats:
        """What the service has done since it last started."""
        return Handle.stats(self._dwell_service())

    def device(self) -> str:
        """The GPU's name, or "the simulator"."""
        return self._dwell_service().device
