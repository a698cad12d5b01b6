"""Results made without a run, so that a test can hold every kind of cell."""

import numpy as np

from shapley_bench import Results
from shapley_bench.report.records import Cell, Column, Curve, DatasetResults, Score, Truth

COLUMNS = [
    Column("l1", "L1", False),
    Column("l2", "L2", False),
    Column("kendall", "Kendall", True),
    Column("time", "Time", False),
    Column("queries", "Queries", False),
    Column("inclusion_auc", "Inclusion AUC", True),
]
BUDGETS = [4, 16, 64]
AWKWARD = [
    "</script><script>window.ran=1</script>",
    "<img src=x onerror=window.ran=1>",
    "<b>bold</b> &amp; <br>",
    "%{x} $a^2$ ${style}",
    "=1+1",
    "<extra>x</extra><!--",
    "猫 'a' \"b\", c",
]


def about(mean, spread=0.1):
    return Score(mean, mean - spread * abs(mean), mean + spread * abs(mean))


def cell(name, budget, truth, error, time=1e-3, train=0.0, **marks):
    """Its values lie at an L2 distance of `error` from the truth."""
    noise = np.random.default_rng([budget or 0, len(name)]).normal(size=(2, *truth.shape))
    noise *= error / np.linalg.norm(noise, axis=-1, keepdims=True)
    scores = {
        "l1": about(float(np.abs(noise).sum(-1).mean())),
        "l2": about(error),
        "kendall": about(1 - 1.5 * error / (1 + error), 0.01),
        "inclusion_auc": about(0.5 + 0.4 / (1 + error), 0.01),
        "time": about(time * (budget or 1)),
        "queries": Score(float((budget or 0) * truth.shape[1])),
        "train_time": Score(train),
        "train_queries": Score(1000 * train),
    }
    shares = np.linspace(0, 1, 11)
    rise = shares ** (error / (1 + error) + 0.1)
    curves = {
        kind: Curve(shares, mean, mean - 0.02, mean + 0.02)
        for kind, mean in (("inclusion", rise), ("exclusion", 1 - rise))
    }
    return Cell(name, budget, values=truth + noise, scores=scores, curves=curves, **marks)


def dataset(name, players, inputs=6, grid=None):
    """A dataset with a ground truth and no cells yet."""
    generator = np.random.default_rng(len(players))
    values = generator.normal(size=(inputs, len(players))) * np.linspace(0.1, 1, len(players))
    truth = Truth("exact", "every coalition", values, 0 * values, 0.0, 64.0)
    texts = ("Made up", "an MLP", "absent players take the mean", "logit")
    classes = [("no", "yes")[i % 2] for i in range(inputs)]
    kind = "image" if grid else "table"
    data = DatasetResults(name, kind, *texts, [players] * inputs, classes, truth, [], grid=grid)
    if grid:
        data.thumbnails = generator.integers(0, 256, (3, 24, 32, 3), dtype=np.uint8)
    return data


def fill(data, enumerable_from=None):
    truth = data.truth.values
    for name, error, time in (("Slow", 0.4, 1e-2), ("Good", 0.2, 1e-3), ("Close", 0.21, 2e-3)):
        for budget in BUDGETS:
            whole = budget >= (enumerable_from or 1000)
            own = 0.0 if whole else error * 4 / budget
            data.cells.append(cell(name, budget, truth, own, time, enumerable=whole))
    data.cells += [
        cell("Learned", None, truth, 0.5, 1e-5, train=30.0),
        cell("Gradient", None, truth, 2.0, 1e-4, caveat="a gradient is no Shapley value"),
        cell("Random", None, truth, 4.0, 1e-7, baseline=True),
        cell("Greedy", 4, truth, 0.01, overspent=True),
        Cell("Deep", None, "cannot play", "it needs a network"),
        Cell("Broken", 4, "failed", "RuntimeError: out of memory"),
    ]
    return data


def results(*datasets):
    return Results(list(datasets), COLUMNS, BUDGETS, [0, 1], "2 cores")


def usual():
    """Three explainers tie on wide by Inclusion AUC, and four are exact on small from 16."""
    wide = fill(dataset("wide", [f"feature {i}" for i in range(30)]))
    wide.truth.kind, wide.truth.description, wide.truth.error = "converged", "regression", 0.01
    small = fill(dataset("small", list("abcdef")), enumerable_from=16)
    small.cells.insert(0, cell("Exact", None, small.truth.values, 1e-8, enumerable=True))
    small.cells[0].scores["queries"] = Score(64.0)
    for own in wide.cells:
        if own.explainer in ("Slow", "Good", "Close"):
            own.scores["inclusion_auc"] = about(0.993 + 1e-5 * len(own.explainer), 0.005)
    pictures = fill(dataset("pictures", [f"patch {i}" for i in range(12)], grid=(3, 4)))
    return results(wide, small, pictures)


def awkward(names=AWKWARD):
    """Every text that a user can set holds markup."""
    everything = " ".join(names)
    data = dataset(names[0], list(names), inputs=len(names), grid=(1, len(names)))
    data.classes, data.notes = list(names), [everything]
    data.credit = data.model = data.game = data.scale = data.truth.description = everything
    for i, name in enumerate(names):
        data.cells.append(cell(name, 4, data.truth.values, 0.1 * (i + 1), caveat=everything))
        data.cells[-1].scores[names[1]] = Score(-1.5 - i)
    data.cells.append(Cell(names[0], 16, "failed", everything))
    return Results([data], [*COLUMNS, Column(names[1], names[2], True)], BUDGETS, [0], everything)


def all_failed():
    data = dataset("hopeless", list("abc"))
    data.truth, data.cells = None, [Cell("Broken", None, "failed", "ValueError: NaN")]
    return results(data)


def large(n_datasets=5, inputs=100):
    sets = [
        dataset(f"dataset {d}", [f"a rather long name for feature {i}" for i in range(30)], inputs)
        for d in range(n_datasets)
    ]
    for data in sets:
        data.cells = [
            cell(
                f"Explainer number {i}", b, data.truth.values, 1.6**i / 100 / b**0.5, 1e-3 + i / 1e4
            )
            for i in range(16)
            for b in BUDGETS
        ]
    return results(*sets)
