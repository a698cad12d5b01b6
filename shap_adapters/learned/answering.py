"""From rows to a Result: the network's own answer, or GEFA's with that answer as its prior."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from captum_gefa.engine.options import Options
from captum_gefa.engine.queries.asking import ask
from captum_gefa.engine.queries.game import Queries
from captum_gefa.games.base import Description, ModelGame, WrappingGame
from captum_gefa.games.image.game import class_numbers
from captum_gefa.games.tensor.forward import Target
from captum_gefa.result import Result, result_of
from captum_gefa.result.cost import Cost, total_cost
from captum_gefa.result.resuming import earlier_description
from captum_gefa.solve import solve
from captum_gefa.storage.files import PathLike
from captum_gefa.storage.fingerprints import digest, row_digests
from shap_adapters.learned.probes import PER_CALL
from shap_adapters.learned.removal import BatchSize, SurrogateRemoval
from shap_adapters.learned.trained import Trained

#: From the outputs on whole rows, (rows, *outputs), and a description: the flat positions of those
#: to explain, (rows, *chosen), and the description with their names.
Choice = Callable[[Tensor, Description], tuple[Tensor, Description]]
_FULL = "whole_row_outputs"


@dataclass(frozen=True)
class Sampling:
    """How GEFA is to be run on the explainer's game."""

    #: The engine's options, which may depend on what a query costs.
    options: Callable[[ModelGame], Options]
    resume: Result | None = None
    stochastic: bool | None = None
    checkpoint: PathLike | None = None
    #: Start from the network's answer.
    with_prior: bool = True


def by_target(trained: Trained, target: object, n_rows: int) -> Choice:
    """Choose outputs by Captum's `target`. It is checked at once."""
    shape, examples = trained.removal.box.output_shape or (), torch.arange(n_rows)
    positions = torch.arange(math.prod(shape)).view(shape).expand(n_rows, *shape)
    if any(isinstance(own, str) for own in (target if isinstance(target, list) else [target])):
        target = class_numbers(target, trained.output_names)
    chosen = Target(target, n_rows).select(positions, examples)

    def choose(_: Tensor, description: Description) -> tuple[Tensor, Description]:
        if trained.output_names is None or (chosen != chosen[:1]).any():
            return chosen, description
        names = [trained.output_names[i] for i in chosen[0].flatten().tolist()]
        return chosen, replace(description, output_names=names)

    return choose


def marked(result: Result, unseen: Tensor | None) -> Result:
    """With NaN for the rows that others stood in for."""
    if unseen is None:
        return result
    blank: dict[str, Any] = {"values": math.nan, "std_error": math.nan, "output": math.nan}
    blank |= {"exact": False, "converged": False}
    rows = unseen.nonzero()[:, 0].to(result.values.device)
    fields = {name: getattr(result, name).index_fill(0, rows, own) for name, own in blank.items()}
    pairs = result._pairs and {
        name: own if name == "players" else own.index_fill(0, rows.to(own.device), math.nan)
        for name, own in result._pairs.items()
    }
    return replace(result, **fields, _pairs=pairs)


def counting_rows(options: Options) -> Callable[[ModelGame], Options]:
    """`n_samples` counts model rows, of which one query may take a whole background."""

    def for_game(game: ModelGame) -> Options:
        if options.n_samples is None or (rows := game.rows_per_query) == 1:
            return options
        if options.n_samples < 2 * rows:
            raise ValueError(
                f"n_samples must be at least {2 * rows}, not {options.n_samples}: under this "
                f"link, each coalition takes all {rows} background rows"
            )
        return replace(options, n_samples=options.n_samples // rows)

    return for_game


def dry_cost(trained: Trained, rows: Tensor, options: Options | None) -> Any:
    """The `Cost` of the network's answer or of refining it, with the model's check."""
    game = trained.removal.game(rows)
    cost: Any = Cost(len(rows), len(rows) * game.rows_per_query)
    if options is not None:
        cost = solve(game, replace(counting_rows(options)(game), dry_run=True))
    return total_cost([cost, Cost(PER_CALL, PER_CALL)])


class Answer:
    """The network's values for some rows. Asking costs each row one query of the game."""

    def __init__(
        self,
        trained: Trained,
        rows: Tensor,
        choice: Choice,
        batch_size: BatchSize,
        sampling: Sampling | None = None,
    ) -> None:
        if sampling is not None:
            _check_sampling(trained, sampling, rows)
        self.trained, self.rows, self.batch_size = trained, rows, batch_size
        self.sampling = sampling
        saved = earlier_description(sampling.resume, sampling.checkpoint) if sampling else None
        # Resuming asks the game's own questions again, which reach the model or the surrogate.
        unasked = saved is None or isinstance(trained.removal, SurrogateRemoval)
        self.n_probes = trained.check_model() if unasked else 0
        self.removal = removal = trained.removal.declared(sampling.stochastic if sampling else None)
        earlier = saved.data.get(_FULL) if saved else None
        self.paid = earlier is None or earlier.shape != (len(rows), len(removal.base))
        if earlier is None or self.paid:
            self.full = removal.full(rows, batch_size)
        else:
            self.full = earlier.to(removal.base)
        self.values = trained.predict(rows, self.full, batch_size)
        outputs = self.full.view(len(rows), *(removal.box.output_shape or ())).cpu()
        chosen, self.description = choice(outputs, trained.describe(rows))
        self.chosen = chosen.to(removal.device)

    def result(self) -> Result:
        return self.predicted() if self.sampling is None else self._sampled(self.sampling)

    def predicted(self) -> Result:
        """Its standard errors are the validation error, or NaN if that is not known."""
        n_rows, values, trained = len(self.rows), self.picked(self.values), self.trained
        error = self.values * math.nan if trained.error is None else trained.variance(self.values)
        no = torch.zeros(n_rows, dtype=torch.bool, device=values.device)
        return result_of(
            self.description,
            values=values,
            std_error=self.picked(error.sqrt().expand_as(self.values)),
            base_value=self.picked(self.removal.base.expand(n_rows, -1)),
            output=self.picked(self.full),
            n_queries=torch.ones_like(no, dtype=torch.long),
            exact=no,
            converged=no.clone(),
            kind="predicted",
            n_background_queries=self.n_probes,
        )

    def _sampled(self, sampling: Sampling) -> Result:
        """GEFA's estimate of the same game."""
        game = _ChosenGame(self)
        if sampling.with_prior:
            guess = (self.values, self.trained.variance(self.values))
            values, variance = (self.picked(t).reshape(len(t), -1, t.shape[2]) for t in guess)
            game.prior = values, variance
        options = replace(sampling.options(game), checkpoint=sampling.checkpoint)
        result = solve(game, options, sampling.resume)
        # The whole row was one model row, even where other queries are a background's worth.
        result = replace(result, n_queries=result.n_queries - (game.rows_per_query - 1))
        return replace(result, n_background_queries=result.n_background_queries + self.n_probes)

    def picked(self, tensor: Tensor) -> Tensor:
        """The chosen outputs of (rows, outputs, ...)."""
        return _picked(tensor, self.chosen)


def _check_sampling(trained: Trained, sampling: Sampling, rows: Tensor) -> None:
    """Refuse, before any query, what GEFA could not do."""
    if sampling.with_prior and trained.error is None:
        raise ValueError(
            "refining needs the network's validation error, which a file in the papers' layout "
            "does not hold; call validate(rows) first"
        )
    if sampling.stochastic and isinstance(trained.removal, SurrogateRemoval):
        raise ValueError("stochastic does not apply: queries go to the surrogate, not the model")
    options = sampling.options(trained.removal.game(rows[:1]))
    if options.n_samples is not None and options.n_samples < 2:
        raise ValueError(f"{options.budget_name} must be at least 2, not {options.n_samples}")


class _ChosenGame(WrappingGame):
    """The explainer's game, cut to the chosen outputs, with its whole rows already paid for."""

    def __init__(self, answer: Answer) -> None:
        self._answer = answer
        super().__init__(game := answer.removal.game(answer.rows, answer.batch_size))
        self._chosen, self._full = answer.chosen.to(game.device), answer.full.to(game.device)
        self._in_hand = torch.full((game.n_examples,), answer.paid, device=game.device)

    def evaluate(self, queries: Queries) -> Tensor:
        outputs = self._full[queries.examples]
        known = self._in_hand[queries.examples]
        if known.any():
            known &= (queries.masks | ~self.active(queries.examples, queries.references)).all(1)
        if not known.all():
            outputs[~known] = ask(self.game, queries[~known]).to(outputs)
        self._in_hand[queries.examples[known]] = False
        return _picked(outputs, self._chosen[queries.examples])

    def background_outputs(self, references: Tensor) -> tuple[Tensor, int]:
        outputs, cost = self.game.background_outputs(references)
        shared = bool((self._chosen == self._chosen[:1]).all())
        chosen = outputs[0][:, self._chosen[:1] if shared else self._chosen].transpose(0, 1)
        return chosen, cost

    def fingerprint(self) -> dict[str, str]:
        own = {"inputs": digest(self._answer.rows), "target": digest(self._chosen)}
        return {**own, **self._answer.trained.fingerprint}

    def example_fingerprints(self) -> dict[str, Tensor]:
        own = {"inputs": self._answer.rows, "target": self._chosen}
        return {name: row_digests(self.n_examples, [rows]) for name, rows in own.items()}

    def describe(self) -> Description:
        description = self._answer.description
        return replace(description, data={**description.data, _FULL: self._full})


def _picked(tensor: Tensor, chosen: Tensor) -> Tensor:
    """(rows, outputs, ...) at each row's own positions."""
    rows = torch.arange(len(chosen), device=chosen.device)
    return tensor[rows.view(-1, *[1] * (chosen.ndim - 1)), chosen]
