"""Workers as Ray actors. The driver reads the rows and writes the shards."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch

from captum_gefa._extras import require
from captum_gefa._warn import warn
from captum_gefa.datasets.pace import Pace
from captum_gefa.datasets.ray_session import ray_session
from captum_gefa.datasets.reader import Block
from captum_gefa.datasets.settings import Plan, Settings
from captum_gefa.datasets.witnesses import Trial
from captum_gefa.datasets.worker import Step, Worker
from captum_gefa.engine.options import whole_number
from captum_gefa.models.modules import device_of
from captum_gefa.storage.fingerprints import networks

_MOST_DEATHS = 3


@dataclass(frozen=True)
class Resources:
    """See `explain_dataset`."""

    workers: int | None
    address: str | None
    num_cpus: int
    num_gpus: float | None

    @classmethod
    def of(cls, workers: Any, address: Any, num_cpus: Any, num_gpus: Any) -> "Resources | None":
        """The checked arguments, or None for a job in this process."""
        if workers is None and address is None:
            if num_gpus or num_cpus != 1:
                raise ValueError("num_cpus and num_gpus are for Ray's workers; pass workers= too")
            return None
        if not isinstance(address, str | None):
            raise TypeError(f"ray_address must be a string, not {address!r}")
        if num_gpus is not None and not (isinstance(num_gpus, int | float) and 0 <= num_gpus <= 1):
            raise ValueError(f"num_gpus must be 0, 1, or a share of one GPU, not {num_gpus!r}")
        workers = None if workers is None else whole_number("workers", workers, minimum=1)
        require("ray", "ray")
        return cls(workers, address, whole_number("num_cpus", num_cpus, minimum=1), num_gpus)


@contextmanager
def ray_workers(
    model: Any, loader: bool, settings: Settings, resources: Resources
) -> Iterator["Pool"]:
    """A pool whose actors end with the block."""
    cpus, gpus = resources.num_cpus, resources.num_gpus
    if gpus is None:
        gpus = int(not loader and device_of(networks(model)).type == "cuda")
    with ray_session(resources.address, num_cpus=(resources.workers or 1) * cpus) as ray:
        size = _size(ray.cluster_resources(), resources.workers, cpus, gpus)
        try:
            job = ray.put((model, loader, settings, "cuda" if gpus else None))
        except TypeError as error:
            raise TypeError(
                "the model or an option cannot be pickled for Ray's workers; pass a function "
                "that loads the model, with loader=True"
            ) from error
        restarts = {"max_restarts": -1, "max_task_retries": _MOST_DEATHS - 1}
        actor = ray.remote(num_cpus=cpus, num_gpus=gpus, **restarts)(_Actor)
        actors = [actor.remote(cpus) for _ in range(size)]
        try:
            yield Pool(ray, actors, job)
        except ray.exceptions.RayTaskError as error:
            raise error.cause from error
        except (ray.exceptions.RayActorError, ray.exceptions.OutOfMemoryError) as error:
            raise RuntimeError(
                f"a worker died {_MOST_DEATHS} times on the same rows. If memory ran out, lower "
                "workers or batch_size; the same call goes on from the finished rows."
            ) from error
        finally:
            for own in actors:
                ray.kill(own)


class _Actor:
    """Loads the model in its first call, and so again when Ray has restarted it."""

    def __init__(self, threads: int) -> None:
        torch.set_num_threads(threads)
        self._worker: Worker | None = None

    def call(self, job: list[Any], method: str | None = None, *arguments: Any) -> Any:
        """`job` is a reference in a list, as Ray would fetch a bare one for every call."""
        self._worker = self._worker or Worker(*require("ray", "ray").get(job[0]))
        return method and getattr(self._worker, method)(*arguments)


class Pool:
    """A `Worker`'s methods on Ray's pool. An actor joins it once it has loaded the model."""

    def __init__(self, ray: Any, actors: list[Any], job: Any) -> None:
        self._ray, self._job, self._pool = ray, [job], ray.util.ActorPool([])
        self._loading = {actor.call.remote(self._job): actor for actor in actors}
        self._admit(timeout=None)

    def try_out(self, *arguments: Any) -> tuple[Plan, Trial]:
        return next(self._pool.map(self._call, [("try_out", *arguments)]))

    def ask_again(self, *arguments: Any) -> Trial:
        return next(self._pool.map(self._call, [("ask_again", *arguments)]))

    def explain_all(self, blocks: Iterable[Block], plan: Plan, good_row: Block) -> Iterator[Step]:
        """One task waits for the next free actor. The pool's `map` would read all the data."""
        pace = Pace(plan.most_at_once)
        for rows in (rows for block in blocks for rows in pace.steps(block)):
            self._admit(timeout=0)
            waits = not self._pool.has_free()
            self._pool.submit(self._call, ("explain", rows, plan, good_row))
            if waits:
                steps = self._pool.get_next_unordered()
                pace.note(sum(own.n_rows for own in steps), sum(own.seconds for own in steps))
                yield from steps
        while self._pool.has_next():
            yield from self._pool.get_next_unordered()

    def _call(self, actor: Any, task: tuple[Any, ...]) -> Any:
        return actor.call.remote(self._job, *task)

    def _admit(self, timeout: float | None) -> None:
        for loaded in self._ray.wait(list(self._loading), timeout=timeout)[0]:
            self._ray.get(loaded)
            self._pool.push(self._loading.pop(loaded))


def _size(cluster: dict[str, float], workers: int | None, cpus: int, gpus: float) -> int:
    """The number of workers. More than fit may be asked for, as a cluster can grow."""
    has_cpus, has_gpus = cluster.get("CPU", 0), cluster.get("GPU", 0)
    fit = int(min(has_cpus // cpus, has_gpus * int(1 / gpus) if gpus else has_cpus))
    has = f"Ray has {has_cpus:g} CPUs and {has_gpus:g} GPUs"
    if not fit:
        raise ValueError(f"{has}, too few for one worker with num_cpus={cpus}, num_gpus={gpus}")
    if workers is not None and workers > fit:
        warn(f"{has}, enough for {fit} of the {workers} workers; the others wait for more")
    return workers or fit
