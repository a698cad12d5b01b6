"""Telling a row's fault, which is recorded, from the job's, which stops it."""

import errno

from captum_gefa.models.devices import out_of_memory

_LONGEST_CAUSE = 500


def cause_of(error: Exception) -> str:
    """The error as a bad row's cause. Lack of memory is no row's fault, and is raised again."""
    link: BaseException | None = error
    while isinstance(link, Exception):
        if out_of_memory(link) or getattr(link, "errno", None) == errno.ENOMEM:
            raise error
        link = link.__cause__
    text = f"{type(error).__name__}: {error}"[:_LONGEST_CAUSE]
    return text.encode(errors="backslashreplace").decode()


def stopped(what: str, row: int, cause: str) -> RuntimeError:
    """The error for a model or a source that has begun to fail on every row."""
    return RuntimeError(
        f"{what} has stopped working: it now fails on row {row}, which was fine before ({cause}). "
        "The finished shards are kept; the same call goes on from them."
    )
