"""The one-call functions' default: what a person would wait for."""

from dataclasses import replace

from captum_gefa.engine.options import Options, default_budget

#: The squared standard errors, as a share of the squared values, at which a picture has settled.
SETTLED = 0.05
#: The cap is 4 queries per player, within these numbers.
LOWEST_CAP, HIGHEST_CAP = 512, 1024
#: With `top_k` it is this many times as large, which a near tie will use up.
_TOP_ROOM = 4
#: For up to 100 sources of an answer. With the requests that find the answer, it stays below 128.
_SOURCES_CAP = 120


def waitable(options: Options, ranking: bool = False) -> Options:
    """As they are, if they have a budget or a precision."""
    if options.n_samples is not None or options.precision is not None:
        return options
    if options.top_k is not None:
        return replace(options, default_budget=lambda n_players: _TOP_ROOM * _cap(n_players))
    if ranking:
        return replace(options, default_budget=_ranking_cap)
    return replace(options, default_budget=_cap, settled=SETTLED)


def for_sources(options: Options) -> Options:
    """Queries to a language model are dear, and few of its sources matter."""
    options = replace(options, cautious=False, sparse=True)
    if options.n_samples is not None or options.precision is not None:
        return options
    room = 1 if options.top_k is None else _TOP_ROOM
    return replace(options, default_budget=lambda n_players: room * _sources_cap(n_players))


def _sources_cap(n_players: int) -> int:
    growing = max(_SOURCES_CAP * n_players // 100, _SOURCES_CAP)
    return min(default_budget(n_players), growing, HIGHEST_CAP)


def _cap(n_players: int) -> int:
    return min(default_budget(n_players), max(4 * n_players, LOWEST_CAP), HIGHEST_CAP)


def _ranking_cap(n_players: int) -> int:
    """A search has no error to settle, and needs room for a deletion curve."""
    return min(default_budget(n_players), max(4 * n_players, HIGHEST_CAP))
