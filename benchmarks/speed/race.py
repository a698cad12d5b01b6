"""Each method's seconds to a given error, from timed runs at a ladder of budgets."""

import json
import math
import time
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path
from statistics import fmean, median

import captum_gefa
from captum_gefa.storage.files import atomic
from captum_gefa.storage.fingerprints import digest

GOALS = (0.1, 0.03)
#: A peer that loops over a table's rows is timed on this many.
LOOPED_ROWS = 50
#: Runs of two passes over the players, from which a permutation sampler's error follows.
_DRAWS = 8
#: Turns go on for about so many seconds, or up to so many.
_SECONDS, _TURNS = 18, 15
#: Seconds before each run, for the threads of the one before to stop spinning.
_PAUSE = 0.2


@dataclass(frozen=True)
class Rung:
    """Queries per player, and what they gave."""

    budget: float
    seconds: float
    error: float


def reached(ladder, goal):
    """The rung at this error: on log scales between two, or past them with error as 1/queries."""
    ladder = sorted(ladder, key=lambda rung: rung.budget)
    if ladder[0].error <= goal and len(ladder) > 1:
        return ladder[0]
    for low, high in pairwise(ladder):
        if high.error <= goal:
            way = math.log(low.error / goal) / math.log(low.error / max(high.error, 1e-3))
            budget = low.budget * (high.budget / low.budget) ** way
            return Rung(budget, low.seconds * (high.seconds / low.seconds) ** way, goal)
    factor = ladder[-1].error / goal
    return Rung(ladder[-1].budget * factor, ladder[-1].seconds * factor, goal)


def climb(run, start, step, most, hopeless=lambda ladder: False):
    """Rungs up to the lowest goal or the `most` queries, and down to the highest goal."""
    ladder = [run(start)]
    while ladder[-1].error > min(GOALS) and ladder[-1].budget < most and not hopeless(ladder):
        ladder.append(run(ladder[-1].budget * step))
    while ladder[0].error <= max(GOALS) and ladder[0].budget > 0.25:
        ladder.insert(0, run(ladder[0].budget / 2))
    return ladder


class Race:
    """Finished runs are kept in `path`, and ours only while the source stays the same."""

    def __init__(self, work, peers, path: Path):
        self.work, self.peers, self.path = work, peers, path
        self.runs = json.loads(path.read_bytes()) if path.exists() else {}
        sources = sorted(Path(captum_gefa.__file__).parent.rglob("*.py"))
        self.version = digest([source.read_bytes() for source in sources])
        self._warm = set()

    def ladders(self, number):
        """Of one case, by method."""
        case, found = self.work.cases[number], {}

        def hopeless(ladder):
            """Even if its error fell with the cube of its queries, it would not be the fastest."""
            best, top = partial(_least_seconds, found.values()), ladder[-1]
            return all(top.seconds * (top.error / goal) ** (1 / 3) > best(goal) for goal in GOALS)

        for peer in self.peers:
            run = partial(self._rung, number, peer.name, self._call(peer, case))
            if peer.permutes:
                found[peer.name] = [run(_DRAWS, 2)]
            else:
                found[peer.name] = climb(partial(run, 1), 8, 2, 32, hopeless)
        run = partial(self._rung, number, self.version, case.ours, 2)
        return found | {"ours": climb(run, 2, 2, 32)}

    def turns(self, number, peer, theirs, ours):
        """Median seconds at these budgets, in turns, so that a drift in speed hits both alike.

        A peer that needs far more queries is timed on some of them.
        """
        case, timed = self.work.cases[number], []
        part = 2 * math.ceil(min(theirs, max(2 * ours, 16)) / 2)
        name = f"{self.version} in turn at {ours:g}"
        calls = [(f"{name} {peer.name}", self._call(peer, case), part), (name, case.ours, ours)]
        while len(timed) < _TURNS and sum(map(sum, timed)) < _SECONDS:
            timed.append([self._run(number, *call, len(timed))[0] for call in calls])
        return median(own[0] for own in timed) * theirs / part, median(own[1] for own in timed)

    def _call(self, peer, case):
        rows = case.inputs[: LOOPED_ROWS if peer.loops else None]
        return partial(peer.explain, case.forward, rows, batch_size=self.work.batch_size)

    def _rung(self, number, name, explain, n_seeds, budget):
        seeds = range(n_seeds * self.work.repeats)
        runs = [self._run(number, name, explain, budget, seed, warm=True) for seed in seeds]
        return Rung(budget, median(own[0] for own in runs), fmean(own[1] for own in runs))

    def _run(self, number, name, explain, budget, seed, warm=False):
        """Its seconds for all of the case's rows, and its error."""
        case = self.work.cases[number]
        if (key := f"{self.work.name} {number} {name} {budget:g} {seed}") not in self.runs:
            if warm and name not in self._warm:
                explain(2 * case.n_players + 2, 0)
                self._warm.add(name)
            time.sleep(_PAUSE)
            start = time.perf_counter()
            values = explain(math.ceil(budget * case.n_players), seed)
            seconds = (time.perf_counter() - start) * len(case.inputs) / len(values)
            self.runs[key] = seconds, case.error(values)
            with atomic(self.path) as path:
                path.write_text(json.dumps(self.runs))
        return self.runs[key]


def _least_seconds(ladders, goal):
    return min((reached(ladder, goal).seconds for ladder in ladders), default=math.inf)
