"""Small games for the engine's tests."""

import torch

from captum_gefa.games.base import ModelGame
from tests.reference import all_masks, exact_shapley


def randn(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)


def network(n_players, seed=0, outputs=1, link=lambda x: x):
    first, second = randn(n_players, 8, seed=seed), randn(8, outputs, seed=seed + 1000)
    return lambda z: link(torch.tanh((z.double() - 0.3) @ first / 2) @ second).squeeze(1)


def table(n_players, seed=0):
    """Independent noise on every coalition."""
    entries = randn(2**n_players, seed=seed)
    return lambda z: entries[(z.long() << torch.arange(n_players)).sum(1)]


def conjunctions(n_players, n_terms, seed=0):
    """A sum of ANDs of up to four players, and its values: each AND is shared by its members."""
    sizes = 1 + torch.arange(n_terms)[:, None] % 4
    members = (randn(n_terms, n_players, seed=seed).argsort(1) < sizes).double()
    pay = randn(n_terms, seed=seed + 1)
    return lambda z: (z.double() @ members.T == sizes.T).double() @ pay, pay @ (members / sizes)


class Counted:
    """Records the masks that were answered, and raises once `fail_after` of them have been."""

    def __init__(self, value, fail_after=None, error=KeyboardInterrupt):
        self.value, self.fail_after, self.error, self.calls = value, fail_after, error, []

    def __call__(self, masks):
        if self.fail_after is not None and len(self) >= self.fail_after:
            self.fail_after = None
            raise self.error
        self.calls.append(masks.clone())
        return self.value(masks)

    def __len__(self):
        return sum(map(len, self.calls))

    @property
    def masks(self):
        return torch.cat(self.calls)


class Rows(ModelGame):
    """Rows of a table under a small network, against a weighted pool."""

    def __init__(self, n_examples, n_players, n_references, outputs=1, ties=False, **settings):
        self.n_examples, self.n_players = n_examples, n_players
        self.rows = randn(n_examples, n_players, seed=1) + 1
        self.pool = randn(n_references, n_players, seed=2)
        if ties:
            self.rows, self.pool = self.rows.round(), self.pool.round()
        self.weights = randn(n_references, seed=3).abs() + 1
        self.weights /= self.weights.sum()
        self.background_weights = self.weights if n_references > 1 else None
        self.model = network(n_players, outputs=outputs)
        self.asked, self.fail_after, self.noise = [], None, 0.0
        self.generator = torch.Generator().manual_seed(0)
        vars(self).update(settings)

    def forward(self, rows):
        outputs = self.model(rows)
        return outputs + self.noise * torch.randn(outputs.shape, generator=self.generator)

    def evaluate(self, queries):
        if self.assumptions.offered or not self.assumptions.repeating:  # not the check on resuming
            if self.fail_after is not None and sum(map(len, self.asked)) >= self.fail_after:
                self.fail_after = None
                raise KeyboardInterrupt
            self.asked.append(queries.examples)
        return self.forward(
            self.rows[queries.examples].where(queries.masks, self.pool[queries.references])
        )

    def active(self, examples, references):
        return self.rows[examples] != self.pool[references]

    def background_outputs(self, references):
        return self.forward(self.pool[references])[None], len(references)

    def fingerprint(self):
        return {}

    def spent(self):
        return torch.cat(self.asked).bincount(minlength=self.n_examples)

    def truth(self):
        masks, values = all_masks(self.n_players), []
        for row in self.rows:
            outputs = torch.stack([self.model(row.where(masks, other)) for other in self.pool], -1)
            values.append(exact_shapley(lambda _, v=outputs: v @ self.weights, self.n_players))
        return torch.stack(values)


def coverage(values, std_error, truth):
    return float(((values - truth).abs() <= 1.96 * std_error + 1e-12).double().mean())


def z_scores(estimates, truth):
    """How many of its own standard errors the mean of (runs, ...) estimates lies from the truth."""
    return (estimates.mean(0) - truth).abs() / (estimates.std(0) / len(estimates) ** 0.5 + 1e-12)


def log_of(result):
    return result._parts[0].logged.settled().log
