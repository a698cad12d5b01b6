"""Control variates: games with known Shapley values that are subtracted before sampling."""

from captum_gefa.engine.controls import linear
from captum_gefa.engine.controls.base import Control
from captum_gefa.engine.controls.linear import LinearControl, NoControl
from captum_gefa.engine.sample import Sample

CHEAPEST_FIRST = ("none", "size", "linear", "learned")


def choose_control(asked: str, n_players: int, n_pairs: int, n_games: int) -> str:
    """The control for `n_games` scalar games of `n_pairs` pairs each. No clock is involved."""
    if asked in ("none", "size"):
        return asked
    if n_players > linear.MAX_PLAYERS or (asked == "auto" and 4 * n_pairs < n_players):
        return "size"
    return "linear"


def make_control(name: str, sample: Sample) -> Control:
    """The named control, prepared for this sample."""
    if name == "none":
        return NoControl(sample)
    return LinearControl(sample, per_player=name != "size")
