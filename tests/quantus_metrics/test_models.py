"""Every metric reads every kind of model as it reads a plain module, and leaves it as it was."""

import copy
import functools
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from captum.attr import IntegratedGradients
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC
from torch import nn

pytest.importorskip("quantus")

from quantus_metrics import KEAR, NAOPC, ROAR, ExclusionAUC, InclusionAUC, Trainer, explain_func
from tests import text_models
from tests.quantus_metrics.helpers import Bag, logistic, looped_naopc, mlp, normal, seeded

close = functools.partial(pytest.approx, abs=1e-5)
X = normal(30, 4).astype(np.float64)
Y = (X[:, 0] > 0).astype(int)


def saliency(model, inputs, targets):
    """Another library's explainer, which calls the model itself."""
    rows = torch.tensor(inputs, dtype=torch.float32, requires_grad=True)
    return torch.autograd.grad(model(rows)[range(len(rows)), targets].sum(), rows)[0].numpy()


ENTRIES = {
    "explain_func": lambda model: explain_func(model, X, Y, softmax=True),
    "gradients": lambda model: explain_func(model, X, Y, explainer=IntegratedGradients),
    "nAOPC": lambda model: NAOPC()(model, X, Y, X, softmax=True),
    "row by row": lambda model: NAOPC()(model, X[:2], Y[:2], X[:2], softmax=True, batch_size=1),
    "two rows": lambda model: explain_func(model, X[:2], Y[:2], explainer=IntegratedGradients),
    "inclusion": lambda model: InclusionAUC()(model, X, Y, X, softmax=True),
    "exclusion": lambda model: ExclusionAUC()(model, X, Y, X, softmax=True),
    "KEAR": lambda model: KEAR(logistic, 0.5, 1)(model, X, Y, explain_func=explain_func),
    "ROAR": lambda model: ROAR(lambda x, y, seed: copy.deepcopy(model), 0.5, 1)(None, X, Y, X),
}
ANSWERS = {
    "dict": lambda y: {"loss": y.sum(), "logits": y},
    "object": lambda y: SimpleNamespace(logits=y),
    "with hidden states": lambda y: (y, y.repeat(1, 3)),
    "tuple of heads": lambda y: y.unbind(1),
    "list of columns": lambda y: list(y.split(1, 1)),
    "squeezed": torch.squeeze,
}


class Answering(nn.Module):
    def __init__(self, network, shape):
        super().__init__()
        self.network, self.shape = network, shape

    def forward(self, rows):
        return self.shape(self.network(rows))


class Service:
    def __init__(self, network):
        self.parts = [network]

    def predict(self, rows):
        return self.parts[0](rows)


HOLDERS = {
    "module": lambda network: network,
    "function": lambda network: lambda rows: network(rows),
    "method": lambda network: Service(network).predict,
}


def in_training():
    def build():
        return nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 2))

    return seeded(build).train()


def assert_untouched(network):
    assert all(layer.training for layer in network.modules())
    torch.testing.assert_close(network.state_dict(), in_training().state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("shape", ANSWERS)
@pytest.mark.parametrize("entry", ENTRIES)
def test_ordinary_answers(entry, shape):
    call, network = ENTRIES[entry], mlp(4, 2)
    assert call(Answering(network, ANSWERS[shape])) == close(call(network))


@pytest.mark.parametrize("holder", HOLDERS)
@pytest.mark.parametrize("entry", [*ENTRIES, "foreign explainer"])
def test_a_model_in_training_mode_is_evaluated(entry, holder):
    call = ENTRIES.get(entry, lambda model: NAOPC()(model, X, Y, explain_func=saliency))
    network = in_training()
    assert call(HOLDERS[holder](network)) == close(call(in_training().eval()))
    assert_untouched(network)


@pytest.mark.parametrize("holder", HOLDERS)
@pytest.mark.parametrize("entry", ["explain_func", "gradients", "nAOPC", "KEAR"])
def test_an_interrupted_model_is_put_back(entry, holder):
    def interrupt(*_):
        raise KeyboardInterrupt

    network = in_training()
    network[-1].register_forward_hook(interrupt)
    with pytest.raises(KeyboardInterrupt):
        ENTRIES[entry](HOLDERS[holder](network))
    assert_untouched(network)


def test_an_evaluator_in_training_mode_is_evaluated():
    def score(network):
        metric = InclusionAUC(evaluator=lambda rows, present: network(rows * present))
        return metric(mlp(4, 2), X, Y, X)

    network = in_training()
    assert score(network) == score(in_training().eval())
    assert_untouched(network)


def test_dropout_stays_on_if_it_is_asked_for():
    network = in_training()
    noisy = explain_func(network, X, Y, stochastic=True)
    assert noisy != close(explain_func(network, X, Y))
    assert_untouched(network)


@pytest.mark.parametrize("shape", ["dict", "tuple of heads"])
def test_the_trainer_trains_in_training_mode(shape):
    network, modes = in_training(), set()
    network[2].register_forward_hook(lambda layer, *_: modes.add(layer.training))
    trained = Trainer(Answering(network, ANSWERS[shape]), epochs=40)(X + 5, Y, seed=0).network
    assert modes == {False, True}
    assert trained[1].num_batches_tracked == 40
    assert (trained(torch.tensor(X + 5).float()).argmax(1).numpy() == Y).mean() > 0.8
    assert_untouched(network)


def test_a_train_that_uses_the_model_behind_a_method_is_undone():
    def train(x, y, seed):
        network(torch.tensor(x).float())
        return network.eval()

    network = in_training()
    with pytest.raises(ValueError, match="put back"):
        KEAR(train, 0.5, 1)(Service(network).predict, X, Y, explain_func=explain_func)
    assert_untouched(network)


def test_ids_are_recognised_behind_a_method():
    ids, network = np.array([[5, 6, 7, 0], [3, 4, 0, 0]]), seeded(Bag)
    for call in (functools.partial(NAOPC(), a_batch=X[:2]), explain_func):
        assert call(Service(network).predict, ids, [1, 1]) == close(call(network, ids, [1, 1]))


@pytest.mark.parametrize("hold", [np.array, sparse.csr_array, sparse.coo_matrix, "frame"])
@pytest.mark.parametrize("bound", [False, True])
@pytest.mark.parametrize("kind", [LogisticRegression, LinearSVC])
def test_estimators_and_their_methods(kind, bound, hold):
    x = pd.DataFrame(X, columns=list("abcd")) if hold == "frame" else hold(X)
    labels = np.array(["no", "yes"])[Y]
    fitted = kind().fit(x, labels)
    method = getattr(fitted, "predict_proba", fitted.decision_function)

    def chance(gone):
        logit = np.delete(X[0] * fitted.coef_[0], gone).sum() + fitted.intercept_[0]
        return 1 / (1 + np.exp(logit * (1 - 2 * Y[0])))

    model = method if bound else fitted
    assert NAOPC()(model, x, labels, X)[0] == close(looped_naopc(chance, X[0]))
    values = explain_func(model, x, labels, softmax=True)
    assert values[0].sum() == close(chance([]) - chance([0, 1, 2, 3]))


@pytest.mark.parametrize("last_step", ["softmax", "sigmoid"])
def test_an_image_pipeline_is_scored_as_it_answers(last_step):
    transformers = pytest.importorskip("transformers")
    from PIL import Image

    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.ViTConfig(image_size=8, patch_size=4, initializer_range=0.5, **sizes)
    pipeline = transformers.pipeline(
        "image-classification",
        seeded(lambda: transformers.ViTForImageClassification(config)),
        image_processor=transformers.ViTImageProcessor(size={"height": 8, "width": 8}),
        function_to_apply=last_step,
    )
    x = np.random.default_rng(0).integers(0, 256, (1, 8, 8, 3), np.uint8)
    (metric := NAOPC(32))(pipeline, x, [1], normal(1, 8, 8, 3))
    answers = pipeline([Image.fromarray(x[0]), Image.fromarray(0 * x[0])])
    want = [next(own["score"] for own in row if own["label"] == "LABEL_1") for row in answers]
    assert metric.curves[0].values[[0, -1]] == close(want)


def test_a_text_pipeline_is_refused_with_what_works():
    model, tokenizer = text_models.classifier()
    pipeline = pytest.importorskip("transformers").pipeline
    pipeline = pipeline("text-classification", model, tokenizer=tokenizer)
    for call in (functools.partial(NAOPC(), a_batch=X), explain_func):
        with pytest.raises(TypeError, match=r"\.model with its input_ids.*explain_text"):
            call(pipeline, ["a good film"], [1])


def test_padding_that_changes_the_answer_is_not_used():
    model, tokenizer = text_models.classifier()
    model = copy.deepcopy(model)
    rows = [tokenizer(text)["input_ids"] for text in ("the film was not good", "very dull")]
    ids = np.array([row + [model.config.pad_token_id] * (7 - len(row)) for row in rows])
    model.register_forward_pre_hook(lambda _, args, kwargs: (args, {}), with_kwargs=True)
    for call in (functools.partial(NAOPC(1, "remove"), a_batch=normal(2, 7)), explain_func):
        alone = {"perturbations_per_eval": 1} if call is explain_func else {"batch_size": 1}
        assert call(model, ids, [0, 1]) == close(call(model, ids, [0, 1], **alone))


def test_sigmoids_behind_a_function_are_probabilities():
    network = mlp(4, 3)
    expected = NAOPC()(lambda rows: network(rows.float()).sigmoid(), X, Y, X, softmax=False)
    assert NAOPC()(lambda rows: network(rows.float()).sigmoid(), X, Y, X) == close(expected)


def test_logits_between_0_and_1_stay_logits():
    def gated(rows):
        return rows[:, :3].sigmoid() / 2

    assert NAOPC()(gated, X, Y, X) == close(NAOPC()(gated, X, Y, X, softmax=True))
