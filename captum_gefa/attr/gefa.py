"""GEFA as a Captum attribution."""

from collections.abc import Callable
from typing import Any, Unpack

from captum.attr import ShapleyValueSampling
from captum.log import log_usage
from torch import Tensor
from torch.futures import Future

from captum_gefa._warn import warn
from captum_gefa.attr.futures import FutureGame, in_background, seeded
from captum_gefa.attr.games import CaptumGame, solve_game
from captum_gefa.engine.options import Options
from captum_gefa.keywords import RunOptions, read_options, spelt_out
from captum_gefa.result import Result
from captum_gefa.result.fields import noise_warning

Inputs = Tensor | tuple[Tensor, ...]


class GEFA(ShapleyValueSampling):
    """Shapley values from model queries alone: a replacement for `ShapleyValueSampling`.

    The estimator is that of Cai, Ardoin and Wunder, "GEFA: A General Feature Attribution
    Framework Using Proxy Gradient Estimation" (ICML 2025), in a bounded form with a control
    variate fitted to its own queries.

    Parameters
    ----------
    forward_func : callable
        The model, called as `forward_func(*inputs, *additional_forward_args)`. It returns one
        row of outputs per row of input, or one number for the whole batch.
    """

    def __init__(self, forward_func: Callable[..., Any]) -> None:
        super().__init__(forward_func)
        self._warned = False

    @classmethod
    def get_name(cls) -> str:
        return cls.__name__

    @log_usage()
    def attribute(
        self,
        inputs: Inputs,
        baselines: Any = None,
        target: Any = None,
        additional_forward_args: Any = None,
        feature_mask: Inputs | None = None,
        n_samples: int | None = None,
        perturbations_per_eval: int | str | None = None,
        show_progress: bool | None = None,
        *,
        seed: int | None = None,
        control_variate: str = "auto",
        sampling: str = "stratified",
        background: Inputs | None = None,
        frozen: Tensor | tuple[Tensor | None, ...] | None = None,
        stochastic: bool | None = None,
    ) -> Inputs:
        """Estimate the Shapley value of each feature or group of features.

        Parameters
        ----------
        inputs : Tensor or tuple of Tensor
            The examples, batch first.
        baselines : number, Tensor or a tuple of them, optional
            What an absent feature is set to; broadcast to the input. Zero by default.
        target : int, tuple, list or Tensor, optional
            The output to explain: one index for all examples, or one for each. By default,
            every output, from one set of queries.
        additional_forward_args : object or tuple, optional
            Passed after the inputs. Tensors are repeated with the batch.
        feature_mask : Tensor or tuple of Tensor, optional
            A group id for each element; broadcast to the input. Elements with one id are one
            player, also across inputs. By default every element is a player.
        n_samples : int, optional
            The most rows that the model is asked about per example, with end points and checks.
            These are queries, not permutations. By default about 20 per player.
        perturbations_per_eval : int or "auto", optional
            Copies of the batch in one call. "auto" suits the device, as far as a check shows that
            the model allows it. That is the default, unless `stochastic` is given: then nothing is
            checked, and the default is 1.
        background : Tensor or tuple of Tensor, optional
            A pool of reference rows to average over, instead of `baselines`.
        frozen : bool Tensor or tuple of them, optional
            Elements that are always present and belong to no player; broadcast to the input.
        show_progress, seed, control_variate, sampling, stochastic
            As in `shapley_values`.

        Returns
        -------
        Tensor or tuple of Tensor
            Per input, (examples, [outputs,] *its other axes). A group's value is repeated on
            each of its elements.
        """
        options = Options(n_samples, seed, control_variate, sampling, None, show_progress)
        given = (inputs, baselines, target, additional_forward_args, feature_mask)
        game = CaptumGame.of(
            self.forward_func, *given, perturbations_per_eval, stochastic, frozen, background
        )
        _warn_of_negative_ids(game)
        return self._attributions(game, options)

    @spelt_out
    def explain(
        self,
        inputs: Inputs,
        baselines: Any = None,
        target: Any = None,
        additional_forward_args: Any = None,
        feature_mask: Inputs | None = None,
        n_samples: int | None = None,
        perturbations_per_eval: int | str | None = None,
        show_progress: bool | None = None,
        *,
        seed: int | None = None,
        background: Inputs | None = None,
        frozen: Tensor | tuple[Tensor | None, ...] | None = None,
        stochastic: bool | None = None,
        **options: Unpack[RunOptions],
    ) -> Result:
        """As `attribute`, but return a `Result`, with standard errors and query counts.

        The parameters are those of `attribute`, and the `**options` of `shapley_values`. Each
        example stops at its own `precision` or `top_k`, and then leaves the batch if it can.
        `resume` may also be the examples of an earlier Result that `inputs` now holds.
        """
        settings, resume = read_options(
            n_samples, seed=seed, show_progress=show_progress, **options
        )
        given = (inputs, baselines, target, additional_forward_args, feature_mask)
        game = CaptumGame.of(
            self.forward_func, *given, perturbations_per_eval, stochastic, frozen, background
        )
        if settings.has_goal:
            game.regroup()
        _warn_of_negative_ids(game)
        return solve_game(game, settings, resume, resumable=True)

    def attribute_future(
        self,
        inputs: Inputs,
        baselines: Any = None,
        target: Any = None,
        additional_forward_args: Any = None,
        feature_mask: Inputs | None = None,
        n_samples: int | None = None,
        perturbations_per_eval: int | str = 1,
        show_progress: bool | None = None,
        *,
        seed: int | None = None,
        control_variate: str = "auto",
        sampling: str = "stratified",
        background: Inputs | None = None,
        frozen: Tensor | tuple[Tensor | None, ...] | None = None,
        stochastic: bool | None = None,
    ) -> Future[Inputs]:
        """As `attribute`, for a model that returns a `torch.futures.Future`.

        It returns at once. The model is called from another thread, with several calls in flight,
        each of one copy of the batch by default.
        """
        options = Options(n_samples, seed, control_variate, sampling, None, show_progress)
        given = (inputs, baselines, target, additional_forward_args, feature_mask)
        game = FutureGame.of(
            self.forward_func, *given, perturbations_per_eval, stochastic, frozen, background
        )
        _warn_of_negative_ids(game)
        options = seeded(options)
        return in_background(lambda: self._attributions(game, options), game.device)

    def _attributions(self, game: CaptumGame, options: Options) -> Inputs:
        result = solve_game(game, options)
        if not self._warned and (message := noise_warning(result, "n_samples")):
            self._warned = True
            warn(f"{message} It counts model queries, not permutations.")
        return result.attributions


def _warn_of_negative_ids(game: CaptumGame) -> None:
    if len(game.ids) and game.ids[0] < 0:
        warn(
            "a negative id in feature_mask is a player like any other here, while "
            "ShapleyValueSampling holds it at the baseline; to leave elements out, use frozen="
        )
