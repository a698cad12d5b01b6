"""GEFA gives a first order, and the other queries go to improving its deletion curve."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from captum_gefa.engine.options import Options
from captum_gefa.engine.queries.game import Game, Queries
from captum_gefa.engine.ranking.answers import Answers, Masks, Numbers, Order, chain
from captum_gefa.engine.ranking.guide import Link
from captum_gefa.engine.ranking.search import proposals
from captum_gefa.engine.run import Outcome, Run
from captum_gefa.engine.seeds import derive

MAX_PLAYERS, MAX_QUERIES = 1024, 2**16
#: GEFA's share of the budget, and the queries per player that it gets at least.
_SHARE, _LEAST_PER_PLAYER = 0.3, 2


class RankingRun(Run):
    """For one example with one output. No coalition is asked twice."""

    kind = "deletion_ranking"

    def __init__(self, game: Game, options: Options, seed: int) -> None:
        _check(game, options)
        super().__init__(game, options, seed)
        self.players = self.oracle.relevant[0].nonzero()[:, 0]
        if self.cap > MAX_QUERIES:
            raise ValueError(f"n_samples is {self.cap:,}; a ranking's limit is {MAX_QUERIES:,}")
        self.answers = Answers(len(self.players))
        self.asking = self.answers.masks
        #: GEFA's budget, and what the search had taken when that was last raised.
        self.n_first = self.n_searched = 0
        self.link, self.used = Link(None), "none"
        #: GEFA's values, on the link's scale.
        self.values: Numbers | None = None

    @property
    def control(self) -> str:
        return self.used

    def least_total(self) -> int:
        begun = len(self.answers) + len(self.answers.unknown(self.asking))
        return max(begun, self.n_first + self.n_searched)

    def finish_pending(self) -> None:
        self._ask(self.asking)

    def extend(self, total: int, live: Tensor) -> None:
        self.pending, p = (total, live), self.answers.n_players
        if total >= 2**p:
            self._ask((np.arange(2**p)[::-1, None] >> np.arange(p)) % 2 == 1)
        else:
            self._start(total)
            self._search(total)
        self.pending = None

    def outcome(self, live: Tensor) -> Outcome:
        """Scores fall in steps of 1/players, and are positive down to the curve's lowest point."""
        order, p = self.answers.best_order(), self.answers.n_players
        if order is not None:
            lowest = int(self.answers[chain(order)].argmin())
        elif self.values is not None:
            order, lowest = self._first_order(), int((self.values > 0).sum())
        else:
            unknown = self._unknown()
            return replace(unknown, std_error=unknown.values + torch.nan)
        scores = lowest - np.argsort(order)
        values = self.oracle.zeros(1, 1, self.oracle.game.n_players)
        values[..., self.players] = torch.from_numpy((scores - (scores <= 0)) / max(p, 1)).to(
            values
        )
        full, base = torch.from_numpy(self.answers[chain(order)[[0, -1]]]).to(values).view(2, 1, 1)
        exact = self.everyone() & (len(self.answers) == 2**p and not self.oracle.game.stochastic)
        return Outcome(values, values + torch.nan, base, full, exact)

    def state(self) -> dict[str, Any]:
        arrays = {"masks": self.answers.masks, "answers": self.answers.outputs}
        arrays |= {"asking": self.asking} | ({} if self.values is None else {"values": self.values})
        own = {
            "spent": [self.n_first, self.n_searched],
            "margin": self.link.margin,
            "control": self.used,
        }
        ranking = own | {name: torch.from_numpy(array) for name, array in arrays.items()}
        return super().state() | {"ranking": ranking}

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        own = state["ranking"]
        self.answers.add(own["masks"].numpy(), own["answers"].numpy())
        self.asking = own["asking"].numpy()
        self.n_first, self.n_searched = own["spent"]
        self.link, self.used = Link(own["margin"]), own["control"]
        self.values = own["values"].numpy() if "values" in own else None

    def _ceiling(self) -> int:
        return max(2 ** len(self.players), 2)

    def _plain_ends(self) -> Tensor:
        ends = [self._ask(np.full((1, len(self.players)), end)) for end in (True, False)]
        return torch.from_numpy(np.stack(ends)[..., None]).to(self.oracle.device)

    def _start(self, total: int) -> None:
        """GEFA takes the whole budget if no curve would fit after its share."""
        p = self.answers.n_players
        if self.values is not None:
            self.n_searched = len(self.answers) - self.n_first
        wanted = max(int(_SHARE * total), _LEAST_PER_PLAYER * p)
        wanted = min(total if total - wanted < p else wanted, total - self.n_searched) // 2 * 2
        if self.values is not None and wanted <= self.n_first:
            return
        self.n_first, self.values = max(wanted, self.n_first), None
        # The link is chosen from the answers, and the draws do not depend on it.
        self._gefa(self._ask, "none")
        self.link = Link.choose(self.answers.masks, self.answers.outputs)
        run = self._gefa(lambda masks: self.link(self.answers[masks]), self.options.control_variate)
        self.values, self.used = run.outcome(run.everyone()).values[0, 0].numpy(), run.control

    def _gefa(self, value: Callable[[Masks], Numbers], control: str) -> Run:
        options = replace(self.options, n_samples=self.n_first, control_variate=control)
        run = Run(_Function(value, self.answers.n_players), options, self.seed)
        run.extend(run.cap, run.everyone())
        return run

    def _search(self, total: int) -> None:
        assert self.values is not None
        first = self.answers.unknown(chain(self._first_order()))
        if len(self.answers) + len(first) <= total:
            self._ask(first)
        while len(self.answers) < total and (order := self.answers.best_order()) is not None:
            seed = derive(self.seed, "search", len(self.answers))
            new = proposals(self.answers, order, self.link, self.values, seed)
            if not len(new):
                break
            self._ask(new[: total - len(self.answers)])

    def _first_order(self) -> Order:
        assert self.values is not None
        return np.argsort(-self.values, kind="stable")

    def _ask(self, masks: Masks) -> Numbers:
        self.asking = new = self.answers.unknown(masks)
        whole = ~self.oracle.relevant.new_zeros(len(new), self.oracle.game.n_players)
        whole[:, self.players] = torch.from_numpy(new).to(whole)

        def keep(rows: Tensor, outputs: Tensor) -> None:
            if outputs.shape[1] > 1:
                raise ValueError(
                    f"a ranking is of one output, and the model gives {outputs.shape[1]}; return "
                    "only one, or choose it with target= where the call takes that"
                )
            numbers, by_row = rows.cpu().sort()
            self.answers.add(new[numbers.numpy()], outputs.cpu().double()[by_row, 0].numpy())

        self.oracle.ask(Queries.of(whole), keep)
        return self.answers[masks]


class _Function(Game):
    batch_size = MAX_QUERIES

    def __init__(self, value: Callable[[Masks], Numbers], n_players: int) -> None:
        self.value, self.n_players = value, n_players

    def evaluate(self, queries: Queries) -> Tensor:
        return torch.from_numpy(self.value(queries.masks.numpy()))


def _check(game: Game, options: Options) -> None:
    refused = {
        f"sampling={options.sampling!r}": options.sampling != "stratified",
        "precision": options.precision is not None,
        "stochastic=True": game.stochastic,
    }
    for setting, is_refused in refused.items():
        if is_refused:
            raise ValueError(f"{setting} is for Shapley values, and does not go with a ranking")
    if game.n_players > MAX_PLAYERS:
        raise ValueError(
            f"{game.n_players:,} players are past a ranking's limit of {MAX_PLAYERS:,}; "
            "use larger players, such as sentences or patches"
        )
