"""GEFA as a Captum attribution."""

from collections.abc import Callable
from typing import Any, Unpack

from captum.attr import ShapleyValueSampling
from captum.log import log_usage
from torch import Tensor
from torch.futures import Future

from captum_gefa._help import documented
from captum_gefa._parameters import CAPTUM, ESTIMATOR
from captum_gefa._warn import warn
from captum_gefa.attr.futures import FutureGame, in_background, seeded
from captum_gefa.attr.games import CaptumGame, solve_game
from captum_gefa.engine.options import Options
from captum_gefa.keywords import RunOptions, read_options, spelt_out
from captum_gefa.result import Result
from captum_gefa.result.fields import noise_warning

Inputs = Tensor | tuple[Tensor, ...]


@documented(CAPTUM)
class GEFA(ShapleyValueSampling):
    """Shapley values from model queries alone, in place of Captum's `ShapleyValueSampling`.

    `attribute` returns what Captum's classes do, and `explain` a `Result` with standard errors. It
    works in Captum's `NoiseTunnel`, metrics and `LLMAttribution`.

    The estimator is that of Cai, Ardoin and Wunder, "GEFA: A General Feature Attribution Framework
    Using Proxy Gradient Estimation" (ICML 2025), in a bounded form with a control variate fitted to
    its own queries.

    Examples
    --------
    >>> import torch
    >>> from captum_gefa import GEFA
    >>> model, inputs = torch.nn.Linear(5, 3), torch.randn(4, 5)
    >>> GEFA(model).attribute(inputs, target=1).shape
    torch.Size([4, 5])
    """

    def __init__(self, forward_func: Callable[..., Any]) -> None:
        super().__init__(forward_func)
        self._warned = False

    @classmethod
    def get_name(cls) -> str:
        """The class's name, for Captum's tools."""
        return cls.__name__

    @documented(CAPTUM, ESTIMATOR)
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

        It warns once if the budget leaves the values mostly noise.

        Parameters
        ----------
        feature_mask : Tensor or tuple of Tensor, optional
            {feature_mask}
            A negative id is a player too, with a warning.
        n_samples : int, optional
            The most queries (rows sent to the model, not permutations) for each example, those with
            no player, with all and for checks included; at least 2. The default is 20 per player;
            with a `background`, 4 per player for each of up to 100 of its rows, if that is more. A
            budget that covers every coalition gives exact values. A player that is at its baseline
            in every example costs nothing.
        perturbations_per_eval : int or "auto", optional
            {perturbations_per_eval}
            If `stochastic` is given, nothing is tested, and the default is 1.

        Returns
        -------
        Tensor or tuple of Tensor
            One for each input, in its shape, with an axis of outputs after the first if several are
            explained. A group's value is repeated on each of its elements, so count it once. In
            float64 for float64 inputs, and otherwise in float32.
        """
        options = Options(n_samples, seed, control_variate, sampling, None, show_progress)
        given = (inputs, baselines, target, additional_forward_args, feature_mask)
        game = CaptumGame.of(
            self.forward_func, *given, perturbations_per_eval, stochastic, frozen, background
        )
        _warn_of_negative_ids(game)
        return self._attributions(game, options)

    @documented(attribute, ESTIMATOR)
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
        """Estimate Shapley values with their standard errors, as a `Result` to print, plot or save.

        Parameters
        ----------
        n_samples : int, optional
            {n_samples}
            With `precision` or `top_k`, the default is 25 times as large.
        resume : Result, optional
            {resume}
            To go on with some examples alone, pass `inputs[[2, 7]]` and `result[[2, 7]]`.

        Returns
        -------
        Result
            `values` and `std_error` are (examples, [outputs,] players), in order of group id.
            `attributions` has the values in the inputs' shape.

        Examples
        --------
        >>> import torch
        >>> from captum_gefa import GEFA
        >>> model, inputs = torch.nn.Linear(5, 3), torch.randn(4, 5)
        >>> result = GEFA(model).explain(inputs, target=1, precision=0.05)
        >>> result.std_error.shape, bool(result.converged.all())
        (torch.Size([4, 5]), True)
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

    @documented(attribute)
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
        """Estimate Shapley values in the background, for a model that returns a torch `Future`.

        It returns at once. The model is called from another thread, with up to 16 calls in flight.

        Parameters
        ----------
        perturbations_per_eval : int or "auto", default 1
            Copies of the batch in one call of the model. "auto" suits the device.

        Returns
        -------
        torch.futures.Future
            Its `wait()` gives a tensor for each input, in its shape, with an axis of outputs after
            the first if several are explained.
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
