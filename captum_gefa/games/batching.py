"""How many rows a game's model gets at once."""

from captum_gefa.engine.game import Game
from captum_gefa.engine.options import whole_number
from captum_gefa.models import Model
from captum_gefa.models.devices import auto_batch_size


def set_batch_size(
    game: Game,
    requested: int | str,
    name: str,
    row_size: int,
    model: Model | None = None,
    most: int | None = None,
) -> None:
    """Set `game.batch_size` and `game.shrinks` from the user's argument, called `name`.

    A number counts rows, or copies of the batch if the game is aligned. "auto" suits the model's
    device and rows of `row_size` floats, is at most `most`, and is halved when memory runs out.
    """
    copy = game.n_examples if game.aligned else 1
    game.shrinks = isinstance(requested, str)
    if not game.shrinks:
        game.batch_size = whole_number(name, requested, minimum=1) * copy
        return
    if requested != "auto":
        raise ValueError(f"{name} must be a positive integer or 'auto', not {requested!r}")

    def fit() -> int:
        device = game.device if model is None else model.device(game.device)
        rows = auto_batch_size(device, row_size, model.modules if model else ())
        return max(min(rows, most or rows) // copy, 1) * copy

    def refit() -> None:
        if game.batch_size == first:  # else memory ran out, or the game chose its own
            game.batch_size = fit()

    game.batch_size = first = fit()
    if model is not None and not (model.modules or model.watch.n_calls):
        model.watch.listeners.append(refit)  # the first call shows the modules behind a function
