"""GEFA and ShapleyValueSampling over one grid of argument forms, against exact values."""

import inspect
from itertools import permutations, product

import numpy as np
import pytest
import torch
from captum.attr import ShapleyValueSampling
from torch.testing import assert_close

from captum_gefa import GEEX, GEFA
from tests.attr.models import Counter, network, randn, truth
from tests.reference import exact_shapley

B = 3
X, Y = randn(B, 2, 2), randn(B, 2, seed=2)
NET = network(6, 6)


def model(x, y=None, scale=1.0, shape=(6,)):
    x = x.expand(-1, 2, 2)  # the peer's first call passes the baseline without broadcasting it
    y = x.new_ones(len(x), 2) if y is None else y
    scale = scale.view(-1, 1) if isinstance(scale, torch.Tensor) else scale
    return (NET(torch.cat([x.flatten(1), y], 1)) * scale).view(len(x), *shape)


BASELINES = {
    "none": None,
    "int": 1,
    "float": 0.5,
    "rows": randn(B, 2, 2, seed=3),
    "one row": randn(1, 2, 2, seed=4),
    "inner axis of 1": randn(B, 1, 2, seed=5),
}
MASKS = {
    "none": None,
    "one row": torch.tensor([[[0, 1], [1, 2]]]),
    "no batch axis": torch.tensor([[0, 1], [2, 0]]),
    "inner axis of 1": torch.tensor([[[0], [1]]]),
    "per example": torch.tensor([[[0, 1], [2, 2]], [[0, 0], [1, 1]], [[2, 1], [0, 1]]]),
    "gaps": torch.tensor([[[1, 3], [3, 1]]]),
    "float": torch.tensor([[[0.0, 1.0], [2.0, 1.0]]]),
    "bool": torch.tensor([[[True, False], [False, False]]]),
    "one player": torch.zeros(1, 2, 2, dtype=torch.long),
}
# A target, the shape of a row of outputs, and each example's own index into that row.
TARGETS = {
    "none": (None, (6,), [()] * B),
    "none, two axes": (None, (2, 3), [()] * B),
    "int": (4, (6,), [4] * B),
    "zero": (0, (6,), [0] * B),
    "negative": (-1, (6,), [5] * B),
    "int, leaving an axis": (1, (2, 3), [1] * B),
    "list": ([1, 0, 5], (6,), [1, 0, 5]),
    "tuple": ((1, 2), (2, 3), [(1, 2)] * B),
    "slice": ((slice(None), 2), (2, 3), [(slice(None), 2)] * B),
    "tuples": ([(0, 1), (1, 2), (1, 0)], (2, 3), [(0, 1), (1, 2), (1, 0)]),
    "short tuples": ([(0,), (1,), (1,)], (2, 3), [0, 1, 1]),
    "slices": ([(slice(None), i) for i in range(B)], (2, 3), [(slice(None), i) for i in range(B)]),
    "tensor": (torch.tensor([2, 2, 3]), (6,), [2, 2, 3]),
    "one-element tensor": (torch.tensor([3]), (6,), [3] * B),
    "0-d tensor": (torch.tensor(3), (6,), [3] * B),
}


def every_order(n_players, _):
    return permutations(range(n_players))


def as_tuple(value):
    return value if isinstance(value, tuple) else (value,)


def expected(forward, inputs, baselines, masks):
    """Per input, values in Captum's shape. `forward(i, *rows)` is example i's output."""
    results = []
    for i in range(len(inputs[0])):
        groups = [mask.expand_as(x)[i].long() for x, mask in zip(inputs, masks, strict=True)]
        absent = [(torch.zeros_like(x) + b)[i] for x, b in zip(inputs, baselines, strict=True)]

        def value(coalitions, i=i, groups=groups, absent=absent):
            parts = list(zip(groups, inputs, absent, strict=True))
            rows = ([torch.where(z[g], x[i], b)[None] for g, x, b in parts] for z in coalitions)
            return torch.stack([forward(i, *row) for row in rows])

        values = exact_shapley(value, max(int(g.max()) for g in groups if g.numel()) + 1)
        results.append([values[..., g].float() for g in groups])
    return tuple(map(torch.stack, zip(*results, strict=True)))


def check_both(forward, want, inputs, copies, **arguments):
    peer = ShapleyValueSampling(forward)
    peer.permutation_generator = every_order
    theirs = peer.attribute(inputs, perturbations_per_eval=copies, **arguments)
    ours = GEFA(forward).attribute(inputs, perturbations_per_eval=copies, **arguments)
    assert type(ours) is type(theirs)
    assert_close(as_tuple(theirs), want, atol=1e-5, rtol=1e-4)
    assert_close(as_tuple(ours), want, atol=1e-5, rtol=1e-4)
    assert all(part.is_contiguous() for part in as_tuple(ours))


pytestmark = pytest.mark.filterwarnings("ignore:Feature mask is missing some integers")


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("copies", [1, 3])
def test_grid(target, copies):
    target, shape, own = TARGETS[target]
    for k, (baselines, mask) in enumerate(product(BASELINES.values(), MASKS.values())):
        if (k + k // len(MASKS) + copies) % 4:  # a quarter of the grid, holding every single form
            continue
        want = expected(
            lambda i, x: model(x, shape=shape)[0][own[i]],
            (X,),
            (0 if baselines is None else baselines,),
            (torch.arange(4).view(2, 2) if mask is None else mask,),
        )
        arguments = {"baselines": baselines, "target": target, "feature_mask": mask}
        check_both(lambda x: model(x, shape=shape), want, X, copies, **arguments)


@pytest.mark.parametrize("copies", [1, 2])
@pytest.mark.parametrize("baselines", [None, (0.5, 1), (BASELINES["one row"], -Y)])
@pytest.mark.parametrize("scale", [2.0, torch.tensor(3.0), torch.tensor([1.0, -2.0, 4.0])])
def test_two_inputs_share_ids(copies, baselines, scale):
    masks = (MASKS["per example"], torch.tensor([[1, 3]]))
    own = torch.as_tensor(scale).expand(B)
    want = expected(lambda i, x, y: model(x, y, own[i])[0, i], (X, Y), baselines or (0, 0), masks)
    arguments = {"baselines": baselines, "feature_mask": masks, "additional_forward_args": scale}
    check_both(model, want, (X, Y), copies, target=[0, 1, 2], **arguments)


def test_default_ids_run_on_through_the_tuple():
    inputs = (X[:, :1], Y[:, :0], Y)

    def forward(x, nothing, y):
        return model(x.repeat(1, 2, 1), y)

    masks = (torch.tensor([0, 1]), torch.zeros(0), torch.tensor([2, 3]))
    want = expected(lambda _, *row: forward(*row)[0, 1], inputs, (0, 0, 0), masks)
    check_both(forward, want, inputs, 2, target=1)


def test_tuple_of_one_and_tuple_of_extra_arguments():
    mask = MASKS["one row"]
    want = expected(lambda i, x: model(x, Y[i, None], 2.0, (2, 3))[0], (X,), (0,), (mask,))
    extra = (Y, 2.0, (2, 3))
    check_both(model, want, (X,), 2, feature_mask=(mask,), additional_forward_args=extra)


@pytest.mark.parametrize("column", [0, slice(0, 1)])
def test_one_output_keeps_its_axis_or_lack_of_one(column):
    mask = MASKS["one row"]
    want = expected(lambda _, x: model(x)[0, column], (X,), (0,), (mask,))
    check_both(lambda x: model(x)[:, column], want, X, 2, feature_mask=mask)


def test_one_example_with_a_squeezed_output():
    want = expected(lambda _, x: model(x)[0, 0], (X[:1],), (0,), (torch.arange(4).view(2, 2),))
    check_both(lambda x: model(x)[:, 0].squeeze(), want, X[:1], 3)


def test_inputs_with_only_a_batch_axis():
    inputs, masks = (Y[:, 0], Y[:, 1]), (torch.tensor(0), torch.tensor(1))
    want = expected(lambda _, a, b: (a * b.exp())[0], inputs, (0, 0), masks)
    check_both(lambda a, b: a * b.exp(), want, inputs, 2)


def test_integer_inputs():
    ids, table = torch.tensor([[1, 2, 3], [4, 0, 2]]), randn(5, 6)

    def forward(ids):
        return NET(table[ids].sum(1))

    want = expected(lambda _, row: forward(row)[0, 2], (ids,), (4,), (torch.arange(3),))
    check_both(forward, want, ids, 2, baselines=4, target=2)


@pytest.mark.parametrize("form", [lambda t: t, float, lambda t: t.view(1), lambda t: t.view(1, 1)])
def test_one_number_for_the_batch(form):
    mask = MASKS["one row"]

    def value(coalitions):
        return torch.stack([model(X * z[mask]).square().sum() for z in coalitions])

    def forward(x):
        return form(model(x).square().sum())

    want = exact_shapley(value, 3)[mask].float()
    want = want[None] if np.ndim(forward(X).detach() if form is not float else 0) == 2 else want
    check_both(forward, (want,), X, 1, feature_mask=mask)


def test_the_arguments_are_the_peers_in_its_order():
    theirs = list(inspect.signature(ShapleyValueSampling.attribute).parameters)
    for method in (GEFA.attribute, GEFA.explain, GEFA.attribute_future, GEEX.attribute):
        ours = inspect.signature(method).parameters.values()
        assert [p.name for p in ours if p.kind != p.KEYWORD_ONLY] == theirs


class TestFaultsNotInherited:
    net, x = network(4), randn(2, 4)

    def test_numpy_targets_and_baselines(self):
        want = truth(self.net, self.x, torch.full((1, 4), 0.5)).float()
        got = GEFA(self.net).attribute(self.x, np.float32(0.5), np.int64(1))
        assert_close(got, want[:, 1])
        got = GEFA(self.net).attribute(self.x, 0.5, np.array([2, -3]))
        assert_close(got, want[[0, 1], [2, 0]])

    def test_baseline_without_a_batch_axis(self):
        baseline = randn(4, seed=7)
        want = truth(self.net, self.x, baseline[None]).float()
        assert_close(GEFA(self.net).attribute(self.x, baseline), want)

    def test_one_number_serves_all_inputs(self):
        got = GEFA(model).attribute((X, Y), 0.5, 0, seed=0)
        assert_close(got, GEFA(model).attribute((X, Y), (0.5, 0.5), 0, seed=0))

    @pytest.mark.filterwarnings("error")
    def test_gaps_cost_nothing(self):
        counter = Counter(self.net)
        result = GEFA(counter).explain(self.x[:1], feature_mask=torch.tensor([7, 2, 2, 7]))
        assert counter.rows == 4 + 6
        assert result.player_names == [["2", "7"]]
        assert_close(result.attributions[..., [1, 0]], result.values.float())

    def test_a_negative_id_is_a_player(self):
        with pytest.warns(UserWarning, match="negative id"):
            got = GEFA(self.net).attribute(self.x, feature_mask=torch.tensor([-1, 0, 1, 2]))
        assert_close(got, truth(self.net, self.x, torch.zeros(1, 4)).float())

    def test_a_nan_baseline_spares_kept_features(self):
        got = GEFA(lambda x: self.net(x.nan_to_num(2.0))).attribute(self.x, float("nan"))
        assert_close(got, truth(self.net, self.x, torch.full((1, 4), 2.0)).float())

    def test_doubles_stay_doubles(self):
        net, x = network(4).double(), self.x.double()
        want = truth(net, x, torch.full((1, 4), 0.1, dtype=torch.float64))
        assert_close(GEFA(net).attribute(x, 0.1), want, atol=1e-13, rtol=0)

    def test_more_baseline_rows_than_inputs(self):
        with pytest.raises(ValueError, match=r"baselines has shape \(5, 4\).*background="):
            GEFA(self.net).attribute(self.x[:1], randn(5, 4))
