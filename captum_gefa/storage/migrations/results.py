"""From a run's state in a Result of version 1 or 2 to a log.

Its coalitions depend on which players can matter, so this waits until the game is resumed.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from captum_gefa.engine.designs.pairs import numbers_of
from captum_gefa.engine.estimators.pixels import PIXELS
from captum_gefa.engine.queries.game import Game, upload
from captum_gefa.engine.queries.log import CHECKS, ENDS, Log, Packed, map_tensors, pack
from captum_gefa.engine.runs.pixels import blob_pairs
from captum_gefa.engine.runs.ranking.run import SEARCH, open_search
from captum_gefa.engine.seeds import bits, derive
from captum_gefa.storage.migrations.seeded_coalitions import (
    seeded_bernoulli,
    seeded_labels,
    seeded_pairs,
)

State = dict[str, Any]


def upgrade(tree: State) -> State:
    """Each part takes its run along, with the arguments of `log_of`."""
    runs, start = tree.pop("runs"), 0
    for number, part in enumerate(tree["parts"]):
        part["logged"], stop = None, start + part["n_examples"]
        if runs:
            log = {"state": runs[number]["state"], "seed": derive(tree["seed"], number)}
            log |= {"sampling": tree["sampling"], "n_queries": tree["n_queries"][start:stop]}
            part["logged"] = {"identity": runs[number]["identity"], "by_example": {}, "log": log}
        start = stop
    return tree


def log_of(game: Game, state: State, seed: int, sampling: str, n_queries: Tensor) -> Log:
    log = Log.of(game, seed)
    log.keys = torch.arange(game.n_examples, device=log.device)  # no example was apart
    log.notes, log.by_example = {}, {}
    log.n_relevant = int((log.relevant.any(0)[None] if game.aligned else log.relevant).sum(1).max())
    state = map_tensors(lambda own: own.to(log.device), state)
    log.spent += -(-n_queries.to(log.device) // game.rows_per_query)
    checks = state.get("checks") or {"verdict": game.assumptions.state()}
    noisy = bool(game.stochastic or checks["verdict"]["noisy"])
    log.note({"sampling": sampling, "stochastic": noisy, "verdict": checks["verdict"]})
    if state["output_shape"] is None:
        return log
    log.note({"output_shape": state["output_shape"]})
    if "ranking" in state:
        _ranking(log, state["ranking"])
    elif "groups" in state:
        _groups(log, vars(game)["ranks"].to(log.device), state)
    else:
        _end_points(log, **state["ends"]["ledger"])
        log.background, log.background_rows = (
            state["ends"]["background"],
            state["ends"]["background_rows"],
        )
        (_pixels if "sums" in state else _sampled)(log, game, state)
    if "ledger" in checks:  # version 2 did not keep their coalitions, so only their cost is known
        _block(log, CHECKS, log.end_coalitions()[[0] * len(checks["ledger"]["known"])])
        nothing = log.zeros(log.blocks[CHECKS].known.numel(), log.n_outputs) + torch.nan
        log.answer(CHECKS, [0, len(nothing)], nothing)
    if state["pending"]:
        log.note({}, {"granted": state["pending"][0] * state["pending"][1]})
    return log


def _block(log: Log, name: str, coalitions: Packed, ledger: State | None = None) -> None:
    if name not in log.blocks:
        log.open(name, log.n_players, {})
    log.plan(name, coalitions)
    if ledger is not None:
        _answers(log, name, ledger["outputs"], ledger["known"])


def _answers(log: Log, name: str, outputs: Tensor, known: Tensor) -> None:
    if known.any():
        log.answer(name, known.flatten().nonzero()[:, 0], outputs[known].double())


def _end_points(log: Log, outputs: Tensor, known: Tensor, **_: Tensor) -> None:
    coalitions = log.end_coalitions()[np.arange(len(known)) % log.n_ends]
    _block(log, ENDS, coalitions, {"outputs": outputs, "known": known})


def _sampled(log: Log, game: Game, state: State) -> None:
    seed = _stage(log, 0, log.seed, state)
    for cohort in state["sweep"]["cohorts"]:
        examples, references = (cohort["ledger"][name] for name in ("examples", "references"))
        active = game.active(examples.to(game.device), references.to(game.device)).to(log.device)
        played = log.relevant.any(0).expand_as(active) if game.aligned else active
        labels = _labels(log, seed, examples, references, played)
        _cohort(log, 0, seed, cohort, labels, {"active": active} if game.aligned else {})


def _groups(log: Log, ranks: Tensor, state: State) -> None:
    """Each group was a game of its own players, with end points of its own."""
    log.note({"ranks": ranks, "n_groups": len(state["groups"])})
    answers: list[list[Tensor]] = [[] for _ in range(log.n_ends)]
    for border, outputs in state["borders"].items():
        answers[(int(border) + 1) % log.n_ends].append(outputs)
    for group, own in enumerate(state["groups"]):
        ends, members = own["ends"]["ledger"], ranks == group
        for row in ends["known"][:, 0].nonzero()[:, 0].tolist() if log.stochastic else ():
            answers[(group + 2 - row % 2) % log.n_ends].append(ends["outputs"][row, 0])
        seed = _stage(log, group, derive(log.seed, "group", group), own, members)
        for cohort in own["sweep"]["cohorts"]:
            labels = _alone(log, seed, members) + (ranks > group)
            _cohort(log, group, seed, cohort, labels, {})
    depth = max(map(len, answers)) * log.n_ends
    _end_points(log, log.zeros(depth, 1, 0), log.zeros(depth, 1).bool())
    for end, repeats in enumerate(answers):
        for turn, outputs in enumerate(repeats):
            log.answer(ENDS, [(row := turn * log.n_ends + end), row + 1], outputs[None].double())


def _ranking(log: Log, state: State) -> None:
    """GEFA's coalitions are among the search's, where they find their answers."""
    masks, outputs = state["masks"], state["answers"][:, None, None]
    ends = torch.stack([masks.all(1), ~masks.any(1)])
    _end_points(log, outputs[ends.long().argmax(1)], ends.any(1, keepdim=True))
    open_search(log)
    known = torch.ones_like(outputs[..., 0], dtype=torch.bool)
    _block(log, SEARCH, pack(masks), {"outputs": outputs, "known": known})
    _block(log, SEARCH, pack(state["asking"]))
    first = {"margin": state["margin"], "control": state["control"]}
    n_first, n_searched = state["spent"]
    first = first | {"values": state["values"].cpu().numpy()} if "values" in state else {}
    log.note({"n_first": n_first, "n_searched": n_searched, "first": first or None})
    if n_first:
        sweep = {"budget": log.spent * 0 + n_first - 2, "keeps": True, "dropped": None}
        seed = _stage(log, 0, log.seed, {"n_closed": 0, "history": None, "sweep": sweep})
        ledger = {"outputs": None, "known": log.zeros(n_first - 2, 1).bool()}
        ledger |= dict.fromkeys(("examples", "references"), log.spent * 0)
        cohort = {"ledger": ledger, "n_players": log.n_relevant, "n_folded": 0}
        _cohort(log, 0, seed, cohort, _alone(log, seed, log.relevant[0]), {})


def _pixels(log: Log, game: Game, state: State) -> None:
    if sums := dict(state["sums"]):
        outputs, known, done = (
            sums.pop("answers")[:, None],
            sums.pop("known")[:, None],
            state["n_pairs"],
        )
        by_column = {name: own[None].double() for name, own in sums.items()}
        log.open(PIXELS, log.n_players, {"by_column": by_column, "n_summed": 2 * done})
        if begun := range(done, done + len(known) // 2):
            _block(log, PIXELS, blob_pairs(game, log, begun), {"outputs": outputs, "known": known})


def _stage(log: Log, group: int, seed: int, state: State, members: Tensor | None = None) -> int:
    """Note the open stage, and the sums of what was dropped. Returns its seed."""
    sweep, seed, n = state["sweep"], derive(seed, state["n_closed"]), log.n_references
    order = upload(np.argsort(bits(derive(seed, "order"), np.arange(n))), log.device)
    starts = upload(bits(derive(seed, "starts"), log.keys.cpu().numpy()) % n, log.device)

    def widened(sums: Tensor) -> Tensor:
        if members is None or sums.ndim < 3 or not sums.shape[2]:
            return sums
        return sums.new_zeros(*sums.shape[:2], len(members)).masked_scatter(members, sums)

    sums = sweep["dropped"]
    sums = sums and sums | {"n_active": (sums["xx"] > 0) * sums["count"][:, None, None]}
    own = {"budget": sweep["budget"], "starts": starts, "sums": sums}
    own = map_tensors(widened, own | {"earlier": state["history"]})
    notes = {f"stage {group}": {"seed": seed, "order": order, "keeps": sweep["keeps"]}}
    notes |= {} if sweep["keeps"] else {f"control {group}": sweep["control"]}
    log.note(notes, {f"{name} {group}": value for name, value in own.items()})
    return seed


def _labels(log: Log, seed: int, examples: Tensor, references: Tensor, played: Tensor) -> Tensor:
    arrays = (own.cpu().numpy() for own in (log.keys[examples], references, played))
    return upload(seeded_labels(seed, *arrays), log.device).int()


def _alone(log: Log, seed: int, members: Tensor) -> Tensor:
    """The labels of one example that played a game of only these players."""
    first, played = log.spent * 0, members[members][None]
    labels = torch.full_like(members[None], played.shape[1], dtype=torch.int32)
    return labels.masked_scatter(members, _labels(log, seed, first, first, played))


def _cohort(
    log: Log, group: int, seed: int, cohort: State, labels: Tensor, by_column: State
) -> None:
    ledger, p, n_summed = cohort["ledger"], cohort["n_players"], cohort["n_folded"]
    name, seed, depth = str(len(log.blocks)), derive(seed, "design", p), len(ledger["known"])
    notes: State = {
        "group": group,
        "seed": seed,
        "repeats": log.stochastic and SEARCH not in log.blocks,
    }
    columns = {"examples": ledger["examples"], "references": ledger["references"], "labels": labels}
    log.open(name, p, columns | {"notes": notes, "by_column": by_column, "n_summed": n_summed})
    if depth and log.notes["sampling"] == "bernoulli":
        coalitions, gammas = seeded_bernoulli(p, seed, depth)
        log.plan(name, coalitions, {"gamma": upload(gammas, log.device)})
    elif depth or n_summed:
        coalitions = seeded_pairs(p, seed, (n_summed + depth) // 2, notes["repeats"])
        log.plan(name, coalitions[n_summed:])
    if n_summed:  # an enumeration goes on in windows. Rows that wait are a window before the first
        step = max(depth // 2, 1024)
        notes |= {"sampled": np.sort(numbers_of(coalitions, p)), "step": step}
        notes["next"], by_column["share"] = 1 - step * bool(depth), cohort["folded"].double()
    _answers(log, name, ledger["outputs"], ledger["known"])
