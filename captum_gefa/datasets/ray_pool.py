"""Workers as Ray actors. The driver reads the rows and writes the shards."""

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch

from captum_gefa._extras import require
from captum_gefa._warn import warn
from captum_gefa.datasets.ray_session import ray_session
from captum_gefa.datasets.reader import Block
from captum_gefa.datasets.settings import Plan, Settings
from captum_gefa.datasets.worker import Shard, Trial, Worker
from captum_gefa.engine.options import whole_number
from captum_gefa.models.modules import device_of
from captum_gefa.storage.fingerprints import networks

#: Blocks that are read and not yet written, for each worker.
_IN_FLIGHT = 2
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
        actor = ray.remote(num_cpus=cpus, num_gpus=gpus)(_Actor)
        try:
            job = ray.put((model, loader, settings, "cuda" if gpus else None))
        except TypeError as error:
            raise TypeError(
                "the model or an option cannot be pickled for Ray's workers; pass a function "
                "that loads the model, with loader=True"
            ) from error
        pool = Pool(ray, lambda: actor.remote(job, cpus), size)
        try:
            yield pool
        finally:
            pool.close()


class _Actor:
    def __init__(self, job: tuple[Any, ...], threads: int) -> None:
        torch.set_num_threads(threads)
        self._job = job

    def load(self) -> None:
        # Not in the constructor, where a loader's error would look like a dead worker.
        self._worker = Worker(*self._job)

    def try_out(self, *arguments: Any) -> Trial:
        return self._worker.try_out(*arguments)

    def explain(self, *arguments: Any) -> Shard:
        return self._worker.explain(*arguments)


@dataclass(eq=False)
class _Task:
    what: str
    method: str
    arguments: tuple[Any, ...] = ()
    deaths: int = 0
    result: Any = None


class Pool:
    """Hands each task to an idle actor. A dead actor is replaced, and its task is done again."""

    def __init__(self, ray: Any, new_actor: Any, size: int) -> None:
        self._ray, self._new_actor, self._size = ray, new_actor, size
        self._idle: list[Any] = []
        self._running: dict[Any, tuple[Any, _Task]] = {}
        self._waiting: deque[_Task] = deque()
        for _ in range(size):
            self._start_actor()

    def try_out(self, rows: list[Block], seed: int, plan: Plan | None) -> Trial:
        return next(self._results([_Task("the first rows", "try_out", (rows, seed, plan))]))

    def explain_all(self, blocks: Iterable[Block], plan: Plan, good_row: Block) -> Iterator[Shard]:
        return self._results(
            _Task(f"rows {b.start} to {b.stop - 1}", "explain", (b, plan, good_row)) for b in blocks
        )

    def close(self) -> None:
        for actor in self._idle + [actor for actor, _ in self._running.values()]:
            self._ray.kill(actor)

    def _results(self, tasks: Iterable[_Task]) -> Iterator[Any]:
        """In order, so that a folder's shards have no gaps for other data to get into."""
        tasks, window = iter(tasks), deque[_Task]()
        while True:
            self._hand_out()
            if window and window[0].result is not None:
                yield window.popleft().result
            elif len(window) < _IN_FLIGHT * self._size and (task := next(tasks, None)):
                window.append(task)
                self._waiting.append(task)
            elif window:
                self._collect()
            else:
                return

    def _hand_out(self) -> None:
        while self._idle and self._waiting:
            self._send(self._idle.pop(), self._waiting.popleft())

    def _send(self, actor: Any, task: _Task) -> None:
        self._running[getattr(actor, task.method).remote(*task.arguments)] = actor, task

    def _start_actor(self, deaths: int = 0) -> None:
        self._send(self._new_actor(), _Task("loading the model", "load", deaths=deaths))

    def _collect(self) -> None:
        errors = self._ray.exceptions
        (answer,), _ = self._ray.wait(list(self._running))
        actor, task = self._running[answer]
        try:
            task.result = self._ray.get(answer)
        except errors.RayTaskError as error:
            raise error.cause from error
        except (errors.RayActorError, errors.OutOfMemoryError, errors.ObjectLostError) as error:
            self._replace(actor, task, error)
        else:
            self._idle.append(actor)
        del self._running[answer]

    def _replace(self, actor: Any, task: _Task, error: Exception) -> None:
        self._ray.kill(actor)
        task.deaths += 1
        if task.deaths >= _MOST_DEATHS:
            raise RuntimeError(
                f"{task.deaths} workers in turn died on {task.what}. If memory ran out, lower "
                "workers, shard_size or batch_size; the same call goes on from the finished shards."
            ) from error
        warn(f"a worker died on {task.what}; a new one takes its place")
        self._start_actor(task.deaths if task.method == "load" else 0)
        if task.method != "load":
            self._waiting.appendleft(task)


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
