"""Captum's two samplers, with their arguments, units and shapes, and GEFA underneath."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import captum.attr
import torch
from captum.log import log_usage
from torch import Tensor
from torch.futures import Future

from captum_gefa.attr.futures import FutureGame, in_background, seeded
from captum_gefa.attr.games import CaptumGame, solve_game
from captum_gefa.attr.gefa import Inputs
from captum_gefa.engine.options import Options, whole_number
from captum_gefa.result import Result, description_of

#: Below this many queries per player, every example gets the learned control.
_SCARCE = 5


class ShapleyValueSampling(captum.attr.ShapleyValueSampling):
    """Captum's class of this name, with less error from at most as many queries.

    `n_samples` counts permutations: each allows a query per player, and one more is for the
    baseline. `torch.manual_seed` fixes the result. `GEFA` has error bars and more options.
    A single permutation leaves no query to fit with, and is Captum's own.
    """

    @log_usage()
    def attribute(
        self,
        inputs: Inputs,
        baselines: Any = None,
        target: Any = None,
        additional_forward_args: Any = None,
        feature_mask: Inputs | None = None,
        n_samples: int = 25,
        perturbations_per_eval: int | str | None = None,
        show_progress: bool | None = None,
    ) -> Inputs:
        """As in Captum, but batches and the progress bar are automatic, as in `GEFA.attribute`."""
        given = (inputs, baselines, target, additional_forward_args, feature_mask)
        game = _held_at_baseline(CaptumGame, self.forward_func, *given, perturbations_per_eval)
        options = _permutations(game, n_samples, show_progress)
        if n_samples == 1 and game.model.source is self.forward_func:  # no LLMAttribution
            copies = 1 if perturbations_per_eval in (None, "auto") else perturbations_per_eval
            return game.model.run(super().attribute, *given, 1, copies, bool(show_progress))
        return _attributions(solve_game(game, options))

    def attribute_future(
        self,
        inputs: Inputs,
        baselines: Any = None,
        target: Any = None,
        additional_forward_args: Any = None,
        feature_mask: Inputs | None = None,
        n_samples: int = 25,
        perturbations_per_eval: int | str = 1,
        show_progress: bool | None = None,
    ) -> Future[Inputs]:
        """As `attribute`, for a model that returns a `torch.futures.Future`."""
        given = (inputs, baselines, target, additional_forward_args, feature_mask)
        game = _held_at_baseline(FutureGame, self.forward_func, *given, perturbations_per_eval)
        options = seeded(_permutations(game, n_samples, show_progress))
        return in_background(lambda: _attributions(solve_game(game, options)), game.device)


class KernelShap(captum.attr.KernelShap):
    """Captum's class of this name, with less error from at most as many queries.

    `n_samples` counts coalitions for each example, and all examples share the model's calls.
    `torch.manual_seed` fixes the result. `GEFA` has error bars and more options.
    """

    @log_usage()
    def attribute(
        self,
        inputs: Inputs,
        baselines: Any = None,
        target: Any = None,
        additional_forward_args: Any = None,
        feature_mask: Inputs | None = None,
        n_samples: int = 25,
        perturbations_per_eval: int | str | None = None,
        return_input_shape: bool = True,
        show_progress: bool | None = None,
    ) -> Inputs:
        """As in Captum, but batches and the progress bar are automatic, as in `GEFA.attribute`."""
        given = (inputs, baselines, target, additional_forward_args, feature_mask)
        game = CaptumGame.of(self.forward_func, *given, perturbations_per_eval)
        game.one_output = True
        # Captum fits each example on its own too, so learning costs its users little.
        options = Options(n_samples, None, "learned", show_progress=show_progress, cautious=False)
        result = solve_game(game, options)
        values = result.values.reshape(len(result), game.n_players)
        if return_input_shape:
            return _attributions(replace(result, values=values))
        columns = game.ids - game.ids[:1]  # as in Captum, a gap in the ids keeps its column
        by_id = values.new_zeros(len(values), int(columns.max()) + 1, dtype=torch.float32)
        return by_id.index_copy(1, columns, values.float())


def _permutations(game: CaptumGame, n_samples: int, show_progress: bool | None) -> Options:
    n_players = int((game.ids >= 0).sum())
    queries = whole_number("n_samples", n_samples, minimum=1) * n_players + 1
    control = "learned" if n_samples < _SCARCE else "auto"
    return Options(max(queries, 2), None, control, show_progress=show_progress, cautious=False)


def _held_at_baseline(
    kind: type[CaptumGame], forward_func: Callable[..., Any], inputs: Inputs, *arguments: Any
) -> CaptumGame:
    """Captum never switches on an element whose id is negative."""
    game = kind.of(forward_func, inputs, *arguments)
    if not (game.ids < 0).any():
        return game
    parts = zip(game.groups, game.references, game.inputs, strict=True)
    held = tuple(torch.where(ids < 0, baseline, x) for ids, baseline, x in parts)
    return kind.of(forward_func, held if game.is_tuple else held[0], *arguments)


def _attributions(result: Result) -> Tensor | tuple[Tensor, ...]:
    """In float32, whatever the inputs are."""
    description = description_of(result)
    assert description.layout is not None
    layout = replace(description.layout, dtype=torch.float32)
    return layout.spread(result.values)
