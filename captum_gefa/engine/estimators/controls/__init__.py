"""Control variates: games with known Shapley values that are subtracted before sampling."""

from captum_gefa.engine.design import is_balanced
from captum_gefa.engine.estimators.controls import learned, linear
from captum_gefa.engine.estimators.controls.base import Control
from captum_gefa.engine.sample import Sample

CHEAPEST_FIRST = ("none", "size", "linear", "learned")
#: "auto" learns a control for at most this many scalar games: examples x references x outputs.
MOST_LEARNED = 32


def choose_control(asked: str, n_players: int, n_pairs: int, n_games: int) -> str:
    """The control for `n_games` scalar games of `n_pairs` pairs each. No clock is involved."""
    if asked in ("none", "size"):
        return asked
    # Until there is a pair per player, a balanced design leaves a linear fit nothing to gain.
    fewest = n_players if is_balanced(n_players) else n_players // 4
    if n_players > linear.MAX_PLAYERS or n_pairs < fewest:
        return "size"
    wanted = asked == "learned" or (asked == "auto" and n_games <= MOST_LEARNED)
    if wanted and 3 < n_players <= learned.MAX_PLAYERS and n_pairs >= max(n_players, 8):
        return "learned"
    return "linear"


def make_control(name: str, sample: Sample) -> Control:
    """The named control, prepared for this sample."""
    if name == "none":
        return linear.NoControl(sample)
    if name == "learned":
        return learned.LearnedControl(sample)
    return linear.LinearControl(sample, per_player=name != "size")
