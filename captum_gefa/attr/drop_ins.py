"""Captum's two samplers, with their arguments, units and shapes, and GEFA underneath."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import captum.attr
import torch
from captum.log import log_usage
from torch import Tensor
from torch.futures import Future

from captum_gefa._help import documented
from captum_gefa._parameters import CAPTUM, ESTIMATOR
from captum_gefa.attr.futures import FutureGame, in_background, seeded
from captum_gefa.attr.games import CaptumGame, solve_game
from captum_gefa.attr.gefa import Inputs
from captum_gefa.engine.options import Options, whole_number
from captum_gefa.result import Result, description_of

#: Below this many queries per player, every example gets the learned control.
_SCARCE = 5


@documented(CAPTUM)
class ShapleyValueSampling(captum.attr.ShapleyValueSampling):
    """Captum's class of this name, with less error from at most as many queries.

    Only the import changes. `torch.manual_seed` fixes the result. `GEFA` has standard errors and
    more options.

    Examples
    --------
    >>> import torch
    >>> from captum_gefa import ShapleyValueSampling
    >>> model, inputs = torch.nn.Linear(5, 3), torch.randn(4, 5)
    >>> ShapleyValueSampling(model).attribute(inputs, target=1, n_samples=25).shape
    torch.Size([4, 5])
    """

    @documented(CAPTUM, ESTIMATOR)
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
        """Estimate the Shapley value of each feature or group of features.

        Parameters
        ----------
        feature_mask : Tensor or tuple of Tensor, optional
            {feature_mask}
            Elements with a negative id stay at the baseline, as in Captum.
        n_samples : int, default 25
            The budget in permutations: at most `n_samples * players + 1` rows go to the model for
            each example. With 1, Captum's own estimator runs.

        Returns
        -------
        Tensor or tuple of Tensor
            One for each input, in its shape and in float32, with an axis of outputs after the first
            if several are explained. A group's value is repeated on each of its elements.
        """
        given = (inputs, baselines, target, additional_forward_args, feature_mask)
        game = _held_at_baseline(CaptumGame, self.forward_func, *given, perturbations_per_eval)
        options = _permutations(game, n_samples, show_progress)
        if n_samples == 1 and game.model.source is self.forward_func:  # no LLMAttribution
            copies = 1 if perturbations_per_eval in (None, "auto") else perturbations_per_eval
            return game.model.run(super().attribute, *given, 1, copies, bool(show_progress))
        return _attributions(solve_game(game, options))

    @documented(attribute)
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
        """Estimate Shapley values in the background, for a model that returns a torch `Future`.

        It returns at once. The model is called from another thread, with up to 16 calls in flight.

        Parameters
        ----------
        n_samples : int, default 25
            The budget in permutations: at most `n_samples * players + 1` rows for each example.
        perturbations_per_eval : int or "auto", default 1
            Copies of the batch in one call of the model. "auto" suits the device.

        Returns
        -------
        torch.futures.Future
            Its `wait()` gives a float32 tensor for each input, in its shape, with an axis of
            outputs after the first if several are explained.
        """
        given = (inputs, baselines, target, additional_forward_args, feature_mask)
        game = _held_at_baseline(FutureGame, self.forward_func, *given, perturbations_per_eval)
        options = seeded(_permutations(game, n_samples, show_progress))
        return in_background(lambda: _attributions(solve_game(game, options)), game.device)


@documented(CAPTUM)
class KernelShap(captum.attr.KernelShap):
    """Captum's class of this name, with GEFA's estimator and at most as many queries.

    Only the import changes. `torch.manual_seed` fixes the result. `GEFA` has standard errors and
    more options.

    Examples
    --------
    >>> import torch
    >>> from captum_gefa import KernelShap
    >>> model, inputs = torch.nn.Linear(5, 3), torch.randn(4, 5)
    >>> KernelShap(model).attribute(inputs, target=1, n_samples=200).shape
    torch.Size([4, 5])
    """

    @documented(CAPTUM, ESTIMATOR)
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
        """Estimate the Shapley value of each feature or group of features, for one output.

        Parameters
        ----------
        target : int, tuple, list or Tensor, optional
            The output to explain: an index or a tuple of indices for all examples, or a list or 1-D
            tensor with one for each. Only a model with one output may leave it out.
        n_samples : int, default 25
            The most coalitions (rows sent to the model) for each example. Give at least 4 per
            player.
        return_input_shape : bool, default True
            False gives one column for each group id, from the lowest to the highest.

        Returns
        -------
        Tensor or tuple of Tensor
            One for each input, in its shape and in float32, with a group's value repeated on each
            of its elements; or (examples, ids) with `return_input_shape=False`.
        """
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
