"""What a call will cost, when it stops, and what a person sees meanwhile."""

import io
import sys

import numpy as np
import pytest
import torch

import captum_gefa as gefa
from captum_gefa import _bar
from shap_adapters import GEFAExplainer
from tests.reference import relative_error
from tests.small_clip import small_clip
from tests.text_models import classifier, language_model

ROWS = torch.randn(130, 14, generator=torch.Generator().manual_seed(0))
PHOTO = np.random.default_rng(0).integers(0, 256, (28, 28, 3), dtype=np.uint8)
TEXT = "the film was good but the story was not very good and the end was bad"


class Model:
    """Of rows, images or strings. It counts them."""

    def __init__(self):
        self.n_rows = 0

    def __call__(self, rows):
        self.n_rows += len(rows)
        if isinstance(rows, list):
            return [np.sin(len(text) / 9) for text in rows]
        rows = torch.as_tensor(rows).flatten(1).double()
        return (rows @ torch.linspace(-1, 2, rows.shape[1]).double() / rows.shape[1] ** 0.5).sin()


CALLS = {
    "function": lambda f, **k: gefa.shapley_values(f, 14, **k),
    "captum": lambda f, **k: gefa.GEFA(f).explain(ROWS[:3], **k),
    "background": lambda f, **k: gefa.GEFA(f).explain(ROWS[:3], background=ROWS[3:], **k),
    "asymmetric": lambda f, **k: gefa.asymmetric_shapley_values(f, 14, [0, [*range(1, 14)]], **k),
    "table": lambda f, **k: GEFAExplainer(f, ROWS[3:].numpy())(ROWS[:3].numpy(), **k),
    "link": lambda f, **k: GEFAExplainer(f, ROWS[3:9].numpy(), link=np.exp)(ROWS[:2].numpy(), **k),
    "texts": lambda f, **k: gefa.explain_text(f, [TEXT, TEXT[4:]], n_samples=99, **k),
    "image": lambda f, **k: gefa.explain_image(f, PHOTO, n_samples=99, **k),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_dry_run_asks_nothing_and_bounds_the_cost_closely(name):
    model, state = Model(), torch.get_rng_state()
    cost = CALLS[name](model, dry_run=True)
    assert model.n_rows == 0
    assert torch.get_rng_state().equal(state)
    CALLS[name](model)
    assert 0.85 * cost.model_rows <= model.n_rows <= cost.model_rows
    assert cost.queries <= cost.model_rows
    assert cost.tokens is None


def test_a_dry_run_leaves_out_what_a_checkpoint_holds(tmp_path):
    given = {"value": (model := Model()), "n_players": 14, "checkpoint": tmp_path / "run.gefa"}
    assert gefa.shapley_values(n_samples=60, dry_run=True, **given).queries == 60
    assert not list(tmp_path.iterdir())
    gefa.shapley_values(n_samples=60, **given)
    cost, model.n_rows = gefa.shapley_values(n_samples=100, dry_run=True, **given), 0
    gefa.shapley_values(n_samples=100, **given)
    assert cost.queries == model.n_rows == 48


def test_a_dry_run_counts_tokens(request):
    (model, tokenizer), (writer, words) = classifier(), language_model()
    clip, processor = small_clip()
    for own in (model, writer, clip):
        request.addfinalizer(own.register_forward_pre_hook(pytest.fail).remove)
    given = {"n_samples": 50, "dry_run": True}
    cost = gefa.explain_text(model, TEXT, tokenizer, absence="mask", **given)
    assert cost == gefa.Cost(50, 50, 50 * len(tokenizer(TEXT).input_ids))
    cost = gefa.explain_generation(writer, TEXT, words, max_new_tokens=5, **given)
    assert cost.tokens == (50 + 1) * (len(words(TEXT).input_ids) + 5)  # and the answer itself
    cost = gefa.explain_image_text(clip, PHOTO, "a cat", processor, **given)
    assert cost.tokens == 50 * len(processor.tokenizer("a cat").input_ids)


@pytest.mark.parametrize("data", [ROWS, [TEXT] * 3], ids=["rows", "texts"])
def test_a_dry_run_of_a_dataset(data, tmp_path):
    cost = gefa.explain_dataset(
        model := Model(), data, tmp_path / "out", n_samples=50, dry_run=True
    )
    assert (cost.queries, model.n_rows, list(tmp_path.iterdir())) == (50 * len(data), 0, [])


def words(n):
    return " ".join(f"w{k}" for k in range(n))


@pytest.mark.parametrize(("n_words", "cap"), [(10, 200), (49, 512), (196, 784), (470, 1024)])
def test_the_cap_of_a_one_call_function(n_words, cap):
    assert gefa.explain_text(pytest.fail, words(n_words), dry_run=True).queries == cap


def test_a_one_call_function_stops_once_settled():
    weights = np.random.default_rng(0).normal(size=60)

    def smooth(texts):
        return [np.tanh(sum(weights[int(w[1:])] for w in own.split()) / 8) for own in texts]

    def rough(texts):
        return [np.sin(sum(weights[int(w[1:])] for w in own.split())) for own in texts]

    result = gefa.explain_text(smooth, words(60), seed=0)
    truth = gefa.explain_text(smooth, words(60), n_samples=8000, control_variate="linear")
    assert (result.n_queries, result.converged) == (194, True)
    assert relative_error(result.values[0], truth.values[0]) < 0.05
    again = gefa.explain_text(smooth, words(60), resume=result)
    assert again.n_queries == result.n_queries
    unsettled = gefa.explain_text(rough, words(60), seed=0)
    assert 500 <= unsettled.n_queries <= 512
    assert not unsettled.converged


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    ("stream", "delay", "disabled", "show", "shown"),
    [
        (Terminal, 0, "", None, True),
        (Terminal, 60, "", None, False),
        (io.StringIO, 0, "", None, False),
        (io.StringIO, 60, "", True, True),
        (Terminal, 0, "", False, False),
        (Terminal, 0, "1", None, False),
        (Terminal, 0, "1", True, False),
    ],
)
def test_when_progress_is_shown(stream, delay, disabled, show, shown, monkeypatch):
    monkeypatch.setattr(_bar, "DELAY", delay)
    monkeypatch.setenv("TQDM_DISABLE", disabled)
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    calls = [
        lambda: CALLS["texts"](Model(), show_progress=show),
        lambda: gefa.KernelShap(Model()).attribute(ROWS[:1], show_progress=show),
        lambda: gefa.GEEX(Model()).attribute(ROWS[:1], n_samples=50, show_progress=show),
    ]
    for call in [
        *calls,
        lambda: CALLS["table"](Model(), silent=None if show is None else not show),
    ]:
        monkeypatch.setattr(sys, "stderr", written := stream())
        call()
        assert ("100%" in written.getvalue()) == bool(written.getvalue()) == shown


def test_a_notebook_is_watched(monkeypatch):
    monkeypatch.setitem(sys.modules, "ipykernel", sys)
    assert _bar.is_shown(None)
