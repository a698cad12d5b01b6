"""Making requests side by side, and handing each answer over as it arrives."""

from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from itertools import islice
from typing import TypeVar

T = TypeVar("T")


def as_answered(request: Callable[[int], T], n: int, limit: int) -> Iterator[tuple[int, T]]:
    """(number, answer) for `n` requests, with at most `limit` in flight.

    After a failure none is begun, and it is raised once those in flight have been handed over.
    """
    pool, waiting = ThreadPoolExecutor(limit, "captum-gefa"), iter(range(n))
    flying: dict[Future[T], int] = {}
    failure: BaseException | None = None
    try:
        while True:
            for number in () if failure else islice(waiting, limit - len(flying)):
                flying[pool.submit(request, number)] = number
            if not flying:
                break
            for future in wait(flying, return_when=FIRST_COMPLETED).done:
                number = flying.pop(future)
                if (error := future.exception()) is None:
                    yield number, future.result()
                failure = failure or error
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    if failure:
        raise failure
