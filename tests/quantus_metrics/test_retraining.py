"""KEAR and ROAR: what is trained on, and what is reported."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

pytest.importorskip("quantus")

from quantus_metrics import KEAR, ROAR, Trainer
from tests.quantus_metrics.helpers import Spy, linear_logit, logistic, mlp, normal, planted

ROW = np.array([5.0, -9, 1, 3, -2])
EDITS = [(KEAR, False, [0, 3]), (ROAR, False, [1, 4]), (ROAR, True, [2, 4]), (KEAR, True, [0, 1])]


@pytest.mark.parametrize(("kind", "magnitude", "left"), EDITS)
def test_both_splits_are_edited_and_apart(kind, magnitude, left):
    x, y, spy = np.arange(1.0, 501).reshape(100, 5), np.arange(100) % 4 == 0, Spy()
    kind(spy, 0.4, 1, -1, abs=magnitude)(None, x, y, np.tile(ROW, (100, 1)))
    trained, tested = spy.trained[0][0], spy.tested[0]
    both = np.concatenate([trained, tested])
    assert (both[both[:, left[0]].argsort()] == np.where(np.isin(range(5), left), x, -1)).all()
    assert (len(tested), spy.trained[0][1].sum()) == (20, 20)  # a fifth of each class
    control = spy.trained[1][0] != -1
    assert (control.sum(1) == 2).all()
    assert control.sum(0).min() > 15


def test_it_matches_a_plain_loop_and_trains_once_per_set_and_repeat():
    x, y, model, _ = planted(200, 10)
    a, tested, spy = normal(200, 10, seed=5), np.arange(200) >= 150, Spy()
    metric = KEAR(spy, [0.3, 0.6], 3, held_out=tested)
    scores = metric(model, x, y, a, batch_size=16)
    want = []
    for count in (3, 6):
        edited = np.where(a >= np.sort(a)[:, -count, None], x, 0)
        want.append(logistic(edited[:150], y[:150], 0).score(edited[150:], y[150:]))
    assert scores == pytest.approx(want)
    assert len(spy.trained) == 2 * 3 * 2
    assert len({seed for *_, seed in spy.trained}) == 3
    report = metric.report
    assert report.random_std == pytest.approx(np.std(report.random_accuracies, 1, ddof=1))
    assert (report.random_std > 0).all()
    assert f"keep 30.0%: accuracy {want[0]:.3f} ± 0.000, random" in str(report)
    metric(model, x, y, -a)  # another method shares the control
    assert len(spy.trained) == 2 * 3 * 3
    assert (metric.all_reports[1].random_accuracies == report.random_accuracies).all()


def test_accuracy_is_not_taken_on_trained_rows():
    from sklearn.neighbors import KNeighborsClassifier

    def memorise(x, y, seed):
        return KNeighborsClassifier(1).fit(x, y)

    x, y = normal(400, 8), normal(400, seed=1) > 0
    assert KEAR(memorise, 1.0, 1)(None, x, y, x)[0] < 0.65


def test_negative_features_fool_roar_but_not_kear():
    # Columns 0 to 3 follow the label. The model reads two of them the wrong way round, so they
    # get strongly negative values, and are as good to learn from as any.
    y = np.arange(600) % 2
    x, signs = normal(600, 20), 2 * y[:, None] - 1
    x[:, :4] = 0.3 * x[:, :4] + signs
    weights = np.array([3, 3, -2, -2] + [0.0] * 16)
    model, a = linear_logit(weights), x * weights * signs
    kear, roar = KEAR(logistic, repeats=2), ROAR(logistic, repeats=2)
    roar_abs = ROAR(logistic, repeats=2, abs=True)
    assert roar(model, x, y, a)[0] > 0.95
    control = roar.report.random_mean[0]
    assert control < 0.8  # so the true attributions lose to random ones on ROAR
    assert kear(model, x, y, a)[0] > 0.95
    assert kear.report.random_mean[0] == control
    assert roar_abs(model, x, y, a)[0] < control - 0.05


def test_the_default_trains_copies_from_fresh_weights():
    x, y, _, a = planted(300)
    model = mlp(20, 2).requires_grad_(False)
    before, state = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    metric = KEAR(repeats=1)
    with torch.no_grad():
        assert metric(model, x, y, np.abs(a))[0] > 0.9
    assert metric.report.random_mean[0] < 0.75
    assert np.isnan(metric.report.std).all()
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert torch.equal(state, torch.get_rng_state())


class Odd(nn.Module):
    """Weights that no `reset_parameters` reaches, and statistics."""

    def __init__(self, head):
        super().__init__()
        self.mixing, self.gamma = nn.Parameter(torch.ones(4, 8)), nn.Parameter(torch.ones(8))
        self.attention, self.norm = nn.MultiheadAttention(8, 2), nn.BatchNorm1d(8)
        self.last, self.head = nn.Linear(8, 1 if head in ("logit", "sigmoid") else 2), head

    def forward(self, x):
        hidden = self.norm(x @ self.mixing * self.gamma)[None]
        scores = self.last(hidden + self.attention(hidden, hidden, hidden)[0])[0]
        if self.head == "sigmoid":
            return scores.sigmoid().squeeze(1)
        return scores.softmax(1) if self.head == "softmax" else scores


@pytest.mark.parametrize("head", ["logits", "softmax", "logit", "sigmoid"])
def test_nothing_of_the_old_weights_is_left(head):
    x, y, _, _ = planted(97, 4)
    one, other = Odd(head), Odd(head)
    for tensor in other.state_dict().values():
        tensor += 3
    first, second = (Trainer(network, epochs=8)(x, y, 7) for network in (one, other))
    torch.testing.assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=0)
    assert not torch.equal(first.mixing, Trainer(one, epochs=8)(x, y, 8).mixing)
    assert KEAR(lambda *_: first, 1.0, 1)(None, x, y, x)[0] > 0.85


def test_generic_weights_are_tuned_but_never_the_explained_ones():
    x, y, _, a = planted(60)
    generic, explained = mlp(20, 2, seed=1), mlp(20, 2)
    trainer = Trainer(generic, pretrained=True, epochs=1)
    assert 0 < (trainer(x, y, 0)[1].weight - generic[1].weight).abs().max() < 0.01
    assert len(KEAR(trainer, repeats=1)(explained, x, y, a)) == 1
    with pytest.raises(ValueError, match="explained model's weights"):
        KEAR(trainer)(copy.deepcopy(generic), x, y, a)


def test_training_the_users_model_is_undone_and_refused():
    x, y, model, a = planted(50)
    before = model.weight.clone()

    def in_place(x, y, seed):
        model.weight.data += 1
        return model

    with pytest.raises(ValueError, match="changed the explained model"):
        KEAR(in_place)(model, x, y, a)
    assert torch.equal(model.weight, before)
    with pytest.warns(UserWarning, match="explained model itself"):
        KEAR(lambda *_: model)(model, x, y, a)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"keep": 10}, "keep must be shares"),
        ({"repeats": 0}, "repeats"),
        ({"held_out": 1.0}, "held_out must be"),
        ({"held_out": [1, 2]}, "held_out must be"),
        ({"held_out": 0.001}, "leaves 0 of 50"),
        ({"train": mlp(20)}, "Trainer"),
        ({"train": None}, "needs a torch module"),
        ({"train": lambda *_: None}, "must return the trained model"),
        ({"train": lambda *_: lambda x: x * np.nan}, "gives NaN"),
    ],
)
def test_bad_settings(settings, message):
    x, y, _, a = planted(50)
    with pytest.raises((TypeError, ValueError), match=message):
        KEAR(**{"train": logistic} | settings)(None, x, y, a)
