"""The paper's theorems and the identities that the estimator rests on, against enumeration."""

import random
from fractions import Fraction
from itertools import combinations, permutations, product
from math import comb, factorial, prod

import numpy as np
import pytest
import torch
from captum.attr import IntegratedGradients

from captum_gefa import shapley_values
from tests.engine.games import log_of, network, randn, z_scores
from tests.reference import exact_shapley

P = 6
MASKS = list(product((0, 1), repeat=P))
_draw = random.Random(0)
V = {z: Fraction(_draw.randint(-50, 50), 7) for z in MASKS}
D = V[MASKS[-1]] - V[MASKS[0]]


def switched(z, i, state):
    return (*z[:i], state, *z[i + 1 :])


def shapley(v, i):
    return sum((v[switched(z, i, 1)] - v[z]) / (P * comb(P - 1, sum(z))) for z in MASKS if not z[i])


def mean_at_size(size, term):
    return sum(term(z) for z in MASKS if sum(z) == size) / comb(P, size)


def walsh(members):
    return sum(V[z] * prod(2 * z[j] - 1 for j in members) for z in MASKS) / 2**P


def subsets_with(i):
    return [t for k in range(1, P + 1) for t in combinations(range(P), k) if i in t]


def literal_expectation(v, i):
    """Integrates the paper's weight over gamma, by the beta function."""

    def beta(a, b):
        return Fraction(factorial(a) * factorial(b), factorial(a + b + 1))

    sizes = {z: sum(z) for z in MASKS}
    return sum(
        v[z] * (beta(s - 1, P - s) if z[i] else -beta(s, P - s - 1)) for z, s in sizes.items()
    )


def float_game(masks):
    return np.array([float(V[tuple(z)]) for z in masks.int().tolist()])


PHI = [shapley(V, i) for i in range(P)]


def test_enumeration_gives_the_rational_values():
    result = shapley_values(float_game, P, 2**P)
    assert result.values[0].tolist() == pytest.approx([float(x) for x in PHI], abs=1e-12)


@pytest.mark.parametrize("i", range(P))
class TestIdentities:
    def test_theorem_2_the_literal_expectation_is_the_shapley_value(self, i):
        assert literal_expectation(V, i) == PHI[i]

    def test_theorem_3_a_control_in_size_adds_no_bias(self, i):
        for h in ([Fraction(s % P, P) for s in range(P + 1)], [3, 1, 4, 1, 5, 9, 3]):
            assert literal_expectation({z: V[z] - 5 * h[sum(z)] for z in MASKS}, i) == PHI[i]
        assert literal_expectation({z: Fraction(sum(z), P) for z in MASKS}, i) == Fraction(1, P)

    def test_integrating_gamma_out_gives_bounded_weights(self, i):
        def term(z):
            return V[z] * (P + 1) / (sum(z) if z[i] else sum(z) - P)

        assert sum(mean_at_size(s, term) for s in range(P + 1)) / (P + 1) == PHI[i]

    def test_any_constant_per_size_may_be_subtracted(self, i):
        def term(z):
            return (V[z] - sum(z) ** 2 - 3) / (sum(z) if z[i] else sum(z) - P)

        assert D / P + sum(mean_at_size(s, term) for s in range(1, P)) == PHI[i]

    def test_unbiased_kernel_shap_is_the_same_identity(self, i):
        harmonic = sum(Fraction(1, k) for k in range(1, P))
        mean = sum(
            P
            / (2 * harmonic * s * (P - s))
            * mean_at_size(s, lambda z: (z[i] - Fraction(sum(z), P)) * (V[z] - V[MASKS[0]]))
            for s in range(1, P)
        )
        assert D / P + 2 * harmonic * mean == PHI[i]

    def test_only_odd_walsh_terms_matter(self, i):
        assert 2 * sum(walsh(t) / len(t) for t in subsets_with(i) if len(t) % 2) == PHI[i]

    def test_shapley_residuals_follow_from_walsh_terms(self, i):
        edges = [(z, j) for z in MASKS for j in range(P) if not z[j]]
        differences = np.zeros((len(edges), 2**P))
        for row, (z, j) in enumerate(edges):
            differences[row, [MASKS.index(z), MASKS.index(switched(z, j, 1))]] = -1, 1
        own = [float(V[switched(z, j, 1)] - V[z]) * (j == i) for z, j in edges]
        fit, misfit, *_ = np.linalg.lstsq(differences[:, 1:], own, rcond=None)
        terms = (walsh(t) ** 2 * (1 - Fraction(1, len(t))) for t in subsets_with(i))
        assert fit[-1] == pytest.approx(float(PHI[i]))
        assert misfit[0] == pytest.approx(float(2 ** (P + 1) * sum(terms)))


def test_theorem_4_edge_paths_agree_with_integrated_gradients_and_average_to_gefa():
    model, p = network(4), 4
    total = torch.zeros(p, dtype=torch.float64)
    for order in permutations(range(p)):
        corner = torch.zeros(1, p, dtype=torch.float64)
        for i in order:
            following = corner.clone()
            following[0, i] = 1
            gradients = IntegratedGradients(model).attribute(following, corner, n_steps=16)[0, i]
            # The proxy gradient along an edge, where only player i is random.
            gamma = 0.3
            proxy = gamma * model(following) / gamma - (1 - gamma) * model(corner) / (1 - gamma)
            assert gradients.item() == pytest.approx(proxy.item(), abs=1e-6)
            total[i] += proxy.item() / factorial(p)
            corner = following
    torch.testing.assert_close(shapley_values(model, p).values[0], total)


def test_straight_integrated_gradients_agree_on_a_multilinear_model():
    def model(x):
        x = x.double()
        return 3 * x[:, 0] * x[:, 1] * x[:, 2] - 2 * x[:, 2] * x[:, 3] + x[:, 4]

    gradients = IntegratedGradients(model).attribute(torch.ones(1, 5, dtype=torch.float64))
    torch.testing.assert_close(shapley_values(model, 5).values, gradients, atol=1e-6, rtol=0)


@pytest.mark.parametrize("control", ["none", "size"])
def test_the_literal_estimator_centres_on_the_truth(control):
    model = network(5)
    runs = [
        shapley_values(model, 5, 2000, seed, sampling="bernoulli", control_variate=control)
        for seed in range(60)
    ]
    assert z_scores(torch.cat([r.values for r in runs]), exact_shapley(model, 5)).max() < 4


def test_the_literal_estimator_is_the_papers_mean():
    model = network(5)
    result = shapley_values(
        model, 5, 52, 0, sampling="bernoulli", control_variate="none", stochastic=False
    )
    [block], expected = log_of(result).blocks_of(0).values(), 0
    for z, gamma in zip(block.masks(0, 50)[:, 0].double(), block.by_row["gamma"], strict=True):
        expected += model(z[None]) * (z / gamma - (1 - z) / (1 - gamma)) / 50
    torch.testing.assert_close(result.values[0], expected)


def test_the_papers_control_lowers_the_error_of_a_game_that_grows_with_size():
    weights = 1 + randn(30) / 4

    def median_error(control):
        options = {"sampling": "bernoulli", "control_variate": control}
        runs = [
            shapley_values(lambda z: z.double() @ weights, 30, 500, s, **options) for s in range(9)
        ]
        return torch.stack([(r.values - weights).square().sum() for r in runs]).median()

    assert median_error("size") < median_error("none") / 10


class TestAxioms:
    @staticmethod
    def game(z):
        """Players 0 and 1 are interchangeable, and player 7 is ignored."""
        return network(6)(z[:, 1:7].double().index_add(1, torch.tensor([0]), z[:, :1].double()))

    @pytest.mark.parametrize("control", ["none", "size", "linear"])
    def test_symmetry_and_insensitivity_hold_in_expectation(self, control):
        runs = [shapley_values(self.game, 8, 40, s, control_variate=control) for s in range(150)]
        values = torch.cat([run.values for run in runs])
        assert z_scores(values[:, 7], 0) < 4
        assert z_scores(values[:, 0] - values[:, 1], 0) < 4

    def test_sensitivity_a_lone_feature_gets_everything(self):
        result = shapley_values(lambda z: 2.5 * z[:, 3].double(), 20, 80, seed=0)
        torch.testing.assert_close(result.values[0], 2.5 * torch.eye(20).double()[3])

    @pytest.mark.parametrize("control", ["none", "size", "linear"])
    def test_linearity_holds_on_every_run(self, control):
        f, g = network(12, 1), network(12, 2)
        a, b, both = (
            shapley_values(value, 12, 240, 0, control_variate=control).values
            for value in (f, g, lambda z: 2 * f(z) - g(z))
        )
        torch.testing.assert_close(both, 2 * a - b)
