"""Telling a row's fault, which is recorded, from the job's, which stops it."""

import errno
from collections.abc import Callable

from captum_gefa.models.forms import out_of_memory

_LONGEST_CAUSE, _TRIES = 500, 5


def cause_of(error: Exception) -> str:
    """The error as a bad row's cause. Lack of memory is no row's fault, and is raised again."""
    link: BaseException | None = error
    while isinstance(link, Exception):
        if out_of_memory(link) or getattr(link, "errno", None) == errno.ENOMEM:
            raise error
        link = link.__cause__
    text = f"{type(error).__name__}: {error}"[:_LONGEST_CAUSE]
    return text.encode(errors="backslashreplace").decode()


def insist(what: str, row: int, attempt: Callable[[], object]) -> None:
    """Stop the job if a model or a source keeps failing on a row that was fine before."""
    for tries in range(1, _TRIES + 1):
        try:
            attempt()
            return
        except Exception as error:
            cause = cause_of(error)
            if tries == _TRIES:
                raise RuntimeError(
                    f"{what} has stopped working: it now fails on row {row}, which was fine "
                    f"before ({cause}). The finished rows are kept; the same call goes on."
                ) from error


def batches_for_rows(sign: str) -> TypeError:
    return TypeError(
        f"data must give rows, and it gives batches: {sign}. Pass "
        "(row for batch in batches for row in batch); if the items are rows, stack them in an array"
    )


def nothing_works(n_tried: int, row: int, cause: str) -> RuntimeError:
    return RuntimeError(
        f"none of the {n_tried} rows that were tried can be explained, so the job was not run. "
        f"Row {row}: {cause}"
    )
