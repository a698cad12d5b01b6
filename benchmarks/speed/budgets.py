"""The queries that each method needs for a given error. No clock is involved.

An error is the squared distance to a reference over the reference's squared norm, as a mean over
inputs and seeds. Budgets are in queries per player.
"""

import math
from functools import partial
from pathlib import Path

import torch

import captum_gefa
from benchmarks.speed.memory import Notebook, Recall
from benchmarks.speed.peers import STANDARD
from benchmarks.speed.works import ATTRIBUTE
from captum_gefa.storage.fingerprints import digest

#: The errors to reach are those of ShapleyValueSampling with this many permutations.
PERMUTATIONS = (8, 32)
#: The range of budgets to try.
FEWEST, MOST = 1.0, 64.0
#: A peer that loops over a table's rows is judged on this many.
LOOPED_ROWS = 25
_REFERENCE_SEEDS = (10**6, 2 * 10**6)


class Judge:
    """One work's reference, and each method's error against it."""

    def __init__(self, work, folder, permutations=PERMUTATIONS):
        self.work, self.cases, self.permutations = work, work.cases, permutations
        self.forwards = [case.forward for case in work.cases]
        names = [digest(work.title, case.inputs.cpu(), k) for k, case in enumerate(work.cases)]
        if work.large:
            paths = (folder / f"outputs-{name}.safetensors" for name in names)
            self.forwards = list(map(Recall, work.cases, paths))
        self.notebook = Notebook(folder / f"values-{digest(names)}.safetensors")
        engine = Path(captum_gefa.__file__).parent / "engine"
        self.version = "ours-" + digest([p.read_bytes() for p in sorted(engine.rglob("*.py"))])
        for name in list(self.notebook.notes):
            if name.startswith("ours-") and not name.startswith(self.version):
                del self.notebook.notes[name]
        self._find_reference()

    def goal(self, permutations, rows=None):
        """ShapleyValueSampling's expected error, on all rows or the first."""
        return self._one_draw(STANDARD, rows) / permutations

    def error(self, values):
        """Of one run: a tensor of values for the first rows of each case."""
        errors = []
        for own, reference, noise in zip(values, self.reference, self.noise, strict=True):
            truth, noise = reference[: len(own)], noise[: len(own)]
            # The reference's noise is independent of the run's, so it only adds to the distance.
            errors.append(((own.cpu() - truth).square().sum(1) - noise) / truth.square().sum(1))
        return float(torch.cat(errors).mean())

    def peer_budget(self, peer, permutations, most):
        """Infinite if it takes more than `most`."""
        rows = LOOPED_ROWS if peer.loops else None
        goal = self.goal(permutations, rows)
        if peer.passes:
            return peer.passes * self._one_draw(peer, rows) / goal
        error_at = partial(self._peer_error, peer, n_seeds=self.work.seeds)
        return search(error_at, goal, permutations, 2, most)

    def our_budget(self, permutations):
        """Our error falls in steps as controls set in, so the interpolated budget is checked."""
        goal = self.goal(permutations)
        budget = search(self._our_error, goal, permutations / 4, 2**0.5, MOST)
        while budget < MOST and self._our_error(budget) > goal:
            budget *= 1.04
        return budget

    def _one_draw(self, peer, rows):
        """The mean of m independent, unbiased draws has 1/m of this error."""
        count = {1: 16, 2: 6}[peer.passes] * self.work.seeds
        return self._peer_error(peer, peer.passes, count, rows)

    def _peer_error(self, peer, budget, n_seeds, rows=None):
        def explain(case, forward, queries, seed):
            inputs = case.inputs[: LOOPED_ROWS if peer.loops else None]
            return peer.explain(forward, inputs, queries, seed, 4096)

        runs = (self._values(peer.name, explain, budget, seed) for seed in range(n_seeds))
        return sum(self.error([own[:rows] for own in run]) for run in runs) / n_seeds

    def _our_error(self, budget):
        seeds = range(2 * self.work.seeds)
        runs = (self._values(self.version, self._ours, budget, seed) for seed in seeds)
        return sum(map(self.error, runs)) / len(seeds)

    def _ours(self, case, forward, queries, seed):
        if not self.work.large:
            return case.calls[ATTRIBUTE](queries, seed)
        options = {"seed": seed, "device": case.inputs.device}
        return captum_gefa.shapley_values(forward, case.n_players, queries, **options).values

    def _values(self, name, explain, budget, seed):
        def compute(k, case, forward, queries):
            return explain(case, forward, queries, seed_of(seed, k)).float().cpu()

        found = []
        for k, (case, forward) in enumerate(zip(self.cases, self.forwards, strict=True)):
            job = (k, case, forward, math.ceil(budget * case.n_players))
            found.append(
                self.notebook.get(f"{name} {k} {job[3]} {seed}", lambda j=job: compute(*j))
            )
        return found

    def _find_reference(self):
        """The mean of two long runs with seeds of their own. Their difference gives its error."""
        budget = 16.0
        while True:
            halves = [self._values("reference", self._ours, budget, s) for s in _REFERENCE_SEEDS]
            self.reference = [(a + b) / 2 for a, b in zip(*halves, strict=True)]
            self.noise = [(a - b).square().sum(1) / 4 for a, b in zip(*halves, strict=True)]
            norms = torch.cat([values.square().sum(1) for values in self.reference])
            self.reference_error = float((torch.cat(self.noise) / norms).mean())
            self.reference_budget = 2 * budget
            if self.reference_error <= self.goal(max(self.permutations)) / 10:
                return
            budget *= 1.25

    def save(self):
        for forward in self.forwards:
            if isinstance(forward, Recall) and forward.table:
                forward.save()


def seed_of(run, case):
    return run + 1000 * case


def search(error_at, goal, start, step, most):
    """The budget that reaches `goal`, on log scales between two tried. Infinite past `most`."""
    low = high = min(start, most)
    while error_at(high) > goal:
        if high == most:
            return math.inf
        low, high = high, min(high * step, most)
    while error_at(low) <= goal:
        if low <= FEWEST:
            return low
        low, high = max(low / step, FEWEST), low
    fall = math.log(error_at(low) / max(error_at(high), 1e-12))
    return low * (high / low) ** (math.log(error_at(low) / goal) / fall)


def find_budgets(judge, peers):
    """{permutations: {method's name: (budget, whether it reached the error within that)}}."""
    found = {}
    for permutations in judge.permutations:
        found[permutations], most = {}, MOST
        for peer in peers:
            budget = judge.peer_budget(peer, permutations, most)
            found[permutations][peer.name] = (budget, True) if budget <= most else (most, False)
            most = min(most, judge.work.slack * budget)
        budget = judge.our_budget(permutations)
        found[permutations]["ours"] = (min(budget, MOST), budget <= MOST)
    return found
