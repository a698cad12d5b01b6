"""Fresh runs on the model, at the budgets that were found, against the clock."""

import math
import time
from dataclasses import dataclass
from functools import partial
from statistics import median

import torch

from benchmarks.speed.budgets import seed_of


class TimeUp(Exception):
    """The run has already lost."""


@dataclass
class Timing:
    seconds: float
    #: Of these, the seconds inside the model. Meaningful only on a CPU.
    inside: float = 0.0
    #: What the run returned; None if it was stopped.
    values: object = None


def timed(model, run, limit=math.inf):
    """Time `run()`, and stop it at the first call of the model after `limit` seconds."""
    inside = 0.0

    def before(*_):
        nonlocal inside
        now = time.perf_counter()
        if now - start > limit:
            raise TimeUp
        inside -= now

    def after(*_):
        nonlocal inside
        inside += time.perf_counter()

    with model.register_forward_pre_hook(before), model.register_forward_hook(after):
        start = _now()
        try:
            values = run()
        except TimeUp:
            values = None
        return Timing(_now() - start, inside, values)


def _now():
    if torch.cuda.is_initialized():
        for device in range(torch.cuda.device_count()):
            if torch.cuda.memory_reserved(device):
                torch.cuda.synchronize(device)
    return time.perf_counter()


class Race:
    """One work's methods, each warmed up and at its best batch size."""

    def __init__(self, work, rounds):
        self.work, self.rounds, self.batch_sizes = work, rounds, {}
        first = work.cases[0]
        for call in first.calls.values():
            call(2 * first.n_players + 2, 0)

    def run(self, peers, budgets):
        """The peers' timings by name, the fastest one's name, and our calls' timings by name.

        After a heat among the peers, the fastest takes turns with ours.
        """
        peers = sorted(
            peers, key=lambda peer: (peer.loops and not self.work.large, budgets[peer.name])
        )
        timings, best = {}, None
        for peer in peers:
            self._tune(peer)
        ours = [self._ours(budgets["ours"])]
        for peer in peers:
            limit = timings[best.name].seconds if best else math.inf
            timings[peer.name] = own = self._peer(peer, budgets[peer.name], limit)
            best = peer if own.values is not None and own.seconds < limit else best
        turns = [timings[best.name]]
        for _ in range(self.rounds - 1):
            ours.append(self._ours(budgets["ours"]))
            turns.append(self._peer(best, budgets[best.name]))
        ours.append(self._ours(budgets["ours"]))
        calls = {name: _middle([turn[name] for turn in ours]) for name in ours[0]}
        return timings | {best.name: _middle(turns)}, best.name, calls

    def _ours(self, budget):
        def run(name):
            return [
                case.calls[name](math.ceil(budget * case.n_players), seed_of(0, k))
                for k, case in enumerate(self.work.cases)
            ]

        names = self.work.cases[0].calls
        return {name: timed(self.work.model, partial(run, name)) for name in names}

    def _peer(self, peer, budget, limit=math.inf):
        """A peer that must finish its last permutation is charged only for the part it needs."""
        cases, size = self.work.cases, self.batch_sizes[peer.name]
        spent = [peer.whole(budget * case.n_players, case.n_players) for case in cases]
        share = budget * sum(case.n_players for case in cases) / sum(spent)

        def run():
            return [
                peer.explain(case.forward, case.inputs, spent[k], seed_of(0, k), size)
                for k, case in enumerate(cases)
            ]

        timing = timed(self.work.model, run, limit / share)
        return Timing(timing.seconds * share, timing.inside * share, timing.values)

    def _tune(self, peer):
        """Warm up, then keep the batch size with the least time in short trials."""
        if peer.name in self.batch_sizes:
            return
        case, sizes = self.work.cases[0], self.work.batch_sizes
        inputs = case.inputs[: 4 if peer.loops else None]
        queries = peer.whole(max(2 * case.n_players, min(sizes[0], 1024), 100), case.n_players)

        def trial(size):
            """Seconds per query. A trial is cut short once it has shown that."""
            answered = 0

            def forward(rows):
                nonlocal answered
                outputs = case.forward(rows)
                answered += len(rows)
                if self.work.large and answered >= 2 * sizes[0]:
                    raise TimeUp
                return outputs

            run = partial(peer.explain, forward, inputs, queries, 0, size)
            return timed(self.work.model, run).seconds / answered

        # The first call of a shape is slow.
        trials = [(trial(size), size) for size in sizes * (2 if self.work.large else 3)]
        self.batch_sizes[peer.name] = min(trials)[1]


def _middle(timings):
    seconds, inside = (median(getattr(t, name) for t in timings) for name in ("seconds", "inside"))
    return Timing(seconds, inside, timings[0].values)
