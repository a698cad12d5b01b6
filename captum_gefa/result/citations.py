"""Which sources stand out for each part of an answer."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from captum_gefa.engine.queries.log import Log
from captum_gefa.games.text.outputs import LOG_PROBABILITY, SURVIVAL
from captum_gefa.result.fields import Fields, description_of
from captum_gefa.result.view import View

#: A source has at least this share of the strongest one's value,
_SHARE = 0.15
#: and at least this value, on a scale that we know,
_LEAST = {LOG_PROBABILITY: 0.5, SURVIVAL: 0.15}
#: and is this many standard errors above zero.
_ERRORS = 1.5
#: It is certain if it would be large enough so many standard errors lower.
_SURE = 1.96


class Origin(NamedTuple):
    """Where a player lies in a prompt."""

    field: str | None
    document: int | None
    title: str | None


@dataclass(frozen=True)
class Source:
    """A player of a prompt that stands out for a part of the answer.

    Attributes
    ----------
    player : int
        Its position along the last axis of the Result's `values`.
    text : str
        Its text in the prompt.
    field : str or None
        The field that holds it. In a chat without fields, its message's role.
    document : int or None
        Its document's position in that field's list. In a chat without fields, its message's.
    title : str or None
        The title of a document that is a dict.
    value, std_error : float
        Its Shapley value for that part, and the standard error.
    certain : bool
        It would still stand out at the low end of its 95% interval.
    """

    player: int
    text: str
    field: str | None
    document: int | None
    title: str | None
    value: float
    std_error: float
    certain: bool


@dataclass(frozen=True)
class Citation:
    """A part of an answer with its sources, as `Result.citations` lists them.

    Attributes
    ----------
    output : int
        Its position among the Result's outputs.
    text : str
        That part of the answer.
    span : (int, int)
        Its start and end among the characters of `Result.answer`.
    sources : list of Source
        The strongest first. It is empty if none stands out.
    undecided : bool
        None does, but the errors are too large to rule one out.
    """

    output: int
    text: str
    span: tuple[int, int]
    sources: list[Source]
    undecided: bool = False


def citations_of(result: Fields) -> list[Citation]:
    if (answer := answer_of(result)) is None:
        raise ValueError("this Result holds no answer to cite; explain_generation gives one")
    view = View(result[0])
    parts = list(enumerate(view.notes["answer_spans"], 1)) if view.notes.get("cites") else []
    return [
        Citation(output, answer[start:end], (start, end), *_sources(view, output))
        for output, (start, end) in parts or [(0, (0, len(answer)))]
    ]


def answer_of(result: Fields) -> str | None:
    description = description_of(result)
    if not description.notes.get("generation"):
        return None
    return description.notes.get("answer_text") or "".join((description.output_names or ())[1:])


def origins_of(result: Fields) -> list[Origin]:
    unknown = [(None, None, None)] * result.values.shape[-1]
    return [Origin(*own) for own in description_of(result).notes.get("origins", unknown)]


def metered(result: Fields, name: str) -> Any:
    """What the game's `Meter` has left in its log, or None."""
    logged = result._parts[0].logged
    return logged.log.notes.get(name) if logged and isinstance(logged.log, Log) else None


def _sources(view: View, output: int) -> tuple[list[Source], bool]:
    values, errors = view.values[output], view.std_error[output]
    least = max(
        _SHARE * values.max(initial=0), _LEAST.get(view.notes.get("scale", LOG_PROBABILITY), 0)
    )
    standing = np.flatnonzero((values >= least) & (values > _ERRORS * errors))
    certain, origins = values - _SURE * errors >= least, origins_of(view.result)
    sources = [
        Source(
            k,
            view.player_name(k),
            *origins[k],
            float(values[k]),
            float(errors[k]),
            bool(certain[k]),
        )
        for k in sorted(standing.tolist(), key=lambda k: -values[k])
    ]
    return sources, not sources and bool((values.clip(max=0) + _SURE * errors > least).any())
