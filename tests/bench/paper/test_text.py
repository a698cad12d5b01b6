"""Table 1, on a tiny BERT, against plain loops and the hosts' own routes."""

import csv
import json
import shutil
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import shap
import torch
import transformers

from captum_gefa import explain_text
from captum_gefa.training import Loop
from shapley_bench.cli import main
from shapley_bench.datasets import Split
from shapley_bench.paper import text, text_causes, text_model
from shapley_bench.paper.job import Job
from shapley_bench.paper.text_methods import METHODS
from shapley_bench.paper.text_review import Counted, Review
from tests.reference import exact_shapley
from tests.text_models import WORDS, build, classifier, wordpiece

TEXT = "the film was not good , but i like it"
REVIEWS = ["good", TEXT, "very " * 30, "a dull plot but great acting !", "it is bad , very bad ."]


def scores_of(name, review, queries=60):
    game = Counted(review, METHODS[name].scale)
    return METHODS[name].explain(game, queries, 3), sum(map(len, game.asked))


def probabilities(texts):
    model, tokenizer = classifier()
    with torch.no_grad():
        return model(**tokenizer(list(texts), padding=True, return_tensors="pt")).logits.softmax(1)


@pytest.fixture
def review():
    return Review(*classifier(), TEXT)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A base model, a classifier, and reviews laid out as the sample is."""
    folder = tmp_path_factory.mktemp("text")
    base = build(transformers.AutoModel, "bert")
    for name, parts in {"base": base, "classifier": classifier()}.items():
        for part in parts:
            part.save_pretrained(folder / name)
    (folder / "text").mkdir()
    with open(folder / "text" / "amazon_polarity.csv", "w", newline="") as file:
        csv.writer(file).writerows([("label", "text"), *((1, review) for review in REVIEWS)])
    return folder


def command(folder, output, *more):
    arguments = [
        "--model",
        folder / "classifier",
        "--data-folder",
        folder,
        "--output",
        output,
        "--quiet",
    ]
    arguments += ["--reviews", 2, "--max-tokens", 12, "--queries", 41, "--device", "cpu", *more]
    return main(["paper", "text", *map(str, arguments)])


def test_both_curves_match_a_plain_loop(review):
    model, tokenizer = classifier()
    scores, words = torch.tensor([3.0, 9, 1, 4, 7, 0, 2, 8, 6, 5]), TEXT.split()
    vectors = model.get_input_embeddings()(torch.tensor([tokenizer.encode(TEXT)])).detach()
    target = int(probabilities([TEXT]).argmax())
    removed, reset = [], []
    for player in scores.argsort(descending=True).tolist():
        words[player], vectors[0, player + 1] = "", 0
        removed.append(float(probabilities([" ".join(words)])[0, target]))
        reset.append(model(inputs_embeds=vectors).logits.softmax(1)[0, target].item())
    assert review.curve(scores, "remove", 0)[1:].tolist() == pytest.approx(removed)
    assert review.curve(scores, "zero", 0)[1:].tolist() == pytest.approx(reset)


def test_partition_shap_is_what_shap_gives_by_its_own_route(review):
    masker = shap.maskers.Text(classifier()[1], mask_token="", collapse_mask_token=True)
    explainer = shap.PartitionExplainer(lambda texts: probabilities(texts).numpy(), masker)
    expected = explainer([TEXT], max_evals=1000, silent=True).values[0, 1:-1, review.target]
    np.testing.assert_allclose(scores_of("PartitionSHAP", review, 1000)[0], expected, atol=1e-9)


def test_kernel_shap_with_every_coalition_is_exact():
    review = Review(*classifier(), "not a very good film")
    torch.testing.assert_close(scores_of("KernelSHAP", review)[0], exact_shapley(review.value, 5))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("GEFA literal", {"sampling": "bernoulli", "control_variate": "none", "stochastic": False}),
        (
            "GEFA literal cv",
            {"sampling": "bernoulli", "control_variate": "size"},
        ),
        ("GEFA default", {}),
        ("GEFA on logits", {"scale": "logit"}),
        ("GEFA ranking", {"ranking": True}),
    ],
)
def test_our_columns_are_what_a_user_gets(review, name, options, monkeypatch):
    monkeypatch.setattr("captum_gefa.games.text.token_game.REMOVABLE", 0)  # it counts queries
    model, tokenizer = classifier()
    check = 2 if "literal" in name else 0  # which the paper does not pay for
    shared = {"players": "tokens", "target": review.target, "n_samples": 60 + check, "seed": 3}
    result = explain_text(model, TEXT, tokenizer, **shared, **options)
    scores, queries = scores_of(name, review)
    torch.testing.assert_close(scores, result.values[0], atol=1e-5, rtol=0)
    assert queries + check == int(result.n_queries)


def test_gradients(review):
    curve = review.curve(torch.arange(10.0), "zero", 0).tolist()
    assert float(scores_of("IG", review)[0].sum()) == pytest.approx(curve[0] - curve[-1], abs=1e-3)
    model, tokenizer = classifier()
    vectors = model.get_input_embeddings()(torch.tensor([tokenizer.encode(TEXT)])).detach()
    nudged = vectors.repeat(16, 1, 1)
    nudged[:, 4] += 1e-6 * torch.eye(16)
    slopes = (model(inputs_embeds=nudged).logits.softmax(1)[:, review.target] - curve[0]) / 1e-6
    assert float(scores_of("VG", review)[0][3]) == pytest.approx(slopes.norm().item(), rel=1e-3)


def test_causes():
    assert text_causes.until_flip(torch.tensor([0.9, 0.7, 0.6, 0.2, 0.8])) == 0.75
    assert text_causes.until_flip(torch.tensor([0.9, 0.7, 0.6])) == 1
    scores = torch.tensor([9.0, 0, 0, 8, 7, 0, 0, 0, 0, 0, 0, 1])
    assert text_causes.adjacent(scores) == pytest.approx(2 / 3)
    masks = np.arange(9) < np.array([9, 7, 5, 0, 1, 2])[:, None]
    logits = torch.tensor([[0.0, lead] for lead in (9, 2, 9, -9, 0, 5)])
    answers = {"coalitions": torch.from_numpy(np.packbits(masks, axis=1)), "logits": logits}
    expected = [1 / 3, np.nan, 1, 0.5]
    assert text_causes.saturation(answers, 9).tolist() == pytest.approx(expected, nan_ok=True)


def test_shared_answers_are_charged_but_not_computed_again(review):
    assert scores_of("GEFA literal", review)[1] == 60
    with review.model.register_forward_pre_hook(lambda *_: pytest.fail("asked again")):
        assert scores_of("GEFA literal cv", review)[1] == 60


def test_the_command_grows_and_keeps_its_work(folder, tmp_path, monkeypatch, capsys):
    assert command(folder, tmp_path) == 0
    first = json.loads((tmp_path / "table.json").read_text())
    scored, score = [], text._score
    monkeypatch.setattr(
        text, "_score", lambda *given: scored.append(given[0].text) or score(*given)
    )
    assert command(folder, tmp_path, "--reviews", 3) == 0
    assert set(scored) == {REVIEWS[4]}
    table = json.loads((tmp_path / "table.json").read_text())
    for before, after in zip(first["measures"], table["measures"], strict=True):
        assert [m["scores"][:2] for m in after["methods"]] == [
            m["scores"] for m in before["methods"]
        ]
    removal = {cell["method"]: cell for cell in table["measures"][1]["methods"]}
    assert removal["GEFA literal cv"]["published"] == 0.7366
    assert [name for name, cell in removal.items() if cell["ranking"]] == ["GEFA ranking"]
    assert {name for name in removal if not removal[name]["queries"]} == {"VG", "IG", "Random"}
    assert all((cell["queries"] or 0) <= 41 for cell in removal.values())
    review = Review(*classifier(), TEXT)
    curve = review.curve(scores_of("IG", review)[0], "remove", 0)
    assert removal["IG"]["scores"][0] == pytest.approx(float((1 - curve[1:] / curve[0]).mean()))
    assert (tmp_path / "table.md").read_text("utf-8") in capsys.readouterr().out
    assert command(folder, tmp_path, "--queries", 50) == 2
    assert "another job, with different queries" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--reviews", 4], "only 3 test reviews have 2 to 12 tokens"),
        (["--preset", "paper"], "no training reviews"),
        (["--model", "base"], "no trained head"),
    ],
)
def test_refusals(folder, tmp_path, capsys, monkeypatch, flags, message):
    monkeypatch.chdir(folder)
    assert command(folder, tmp_path, *flags) == 2
    assert message in capsys.readouterr().err


def fine_tuned(folder, output, device="cpu", epochs=12):
    words = np.random.default_rng(0).choice(["the", "film", "was", "a", "plot"], (64, 3))
    texts = [f"{' '.join(row)} {('bad', 'good')[i % 2]}" for i, row in enumerate(words)]
    settings = replace(text.PRESETS["paper"], model=str(folder / "base"), epochs=epochs)
    train = Split(texts, torch.arange(64) % 2)
    return *text_model.load_classifier(Job("text", settings, output, device), train), train


def test_fine_tuning_learns_and_goes_on_after_a_kill(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(text_model, "RATE", 2e-2)
    before = torch.get_rng_state()
    model, tokenizer, train = fine_tuned(folder, tmp_path / "whole")
    assert torch.equal(before, torch.get_rng_state())
    assert torch.equal(model(**tokenizer(train.x, return_tensors="pt")).logits.argmax(1), train.y)
    steps, step = [], Loop._step

    def killed(*given):
        steps.append(step(*given))
        if len(steps) == 13:
            raise KeyboardInterrupt

    monkeypatch.setattr(Loop, "_step", killed)
    with pytest.raises(KeyboardInterrupt):
        fine_tuned(folder, tmp_path / "parts")
    for _ in range(2):
        resumed = fine_tuned(folder, tmp_path / "parts")[0]
        torch.testing.assert_close(resumed.state_dict(), model.state_dict(), atol=0, rtol=0)
        assert len(steps) == 24
    assert not list((tmp_path / "parts").rglob("training*"))


@pytest.mark.parametrize("finished", [True, False])
def test_a_replaced_base_model_does_not_get_the_old_fine_tuning(folder, tmp_path, finished):
    shutil.copytree(folder / "base", tmp_path / "base")
    if finished:
        fine_tuned(tmp_path, tmp_path / "out", epochs=1)
    else:
        killed = mock.patch.object(Loop, "_step", side_effect=KeyboardInterrupt)
        with killed, pytest.raises(KeyboardInterrupt):
            fine_tuned(tmp_path, tmp_path / "out", epochs=1)
    base = transformers.AutoModel.from_pretrained(folder / "base")
    base.get_input_embeddings().weight.data *= 2
    base.save_pretrained(tmp_path / "base")
    with pytest.raises(ValueError, match=r"--output: .* another .*base, whose weights differ"):
        fine_tuned(tmp_path, tmp_path / "out", epochs=1)


def tuned_without_dropout(output, earlier=None):
    """A BERT of width 4, whose start owes nothing to a generator."""
    sizes = {"hidden_size": 4, "num_attention_heads": 1, "intermediate_size": 2}
    sizes |= {"num_hidden_layers": 1, "max_position_embeddings": 8, "vocab_size": 33}
    rates = {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}
    model = transformers.BertForSequenceClassification(transformers.BertConfig(**sizes, **rates))
    for weight in model.parameters():
        weight.data = torch.arange(1.0, weight.numel() + 1).square().sin().view_as(weight)
    for part in (model, wordpiece()):
        part.save_pretrained(output / "base")
    settings = replace(text.PRESETS["paper"], model=str(output / "base"), epochs=3)
    job = Job("text", settings, output, "cpu")
    if earlier is not None:
        shutil.copytree(earlier, output / "records", dirs_exist_ok=True)
    texts = [f"{WORDS[i % 19]} {('bad', 'good')[i % 3 > 0]}" for i in range(80)]
    return text_model.load_classifier(job, Split(texts, (torch.arange(80) % 3 > 0).long()))[0]


def test_fine_tuning_of_version_1_still_resumes(tmp_path, monkeypatch):
    """It was killed after 4 of 9 steps, within the second epoch."""
    monkeypatch.setattr(text_model, "RATE", 2e-2)
    whole = tuned_without_dropout(tmp_path / "whole")
    with mock.patch.object(Loop, "_step", autospec=True, side_effect=Loop._step) as step:
        resumed = tuned_without_dropout(tmp_path / "old", Path(__file__).parent / "fine-tuning-v1")
    assert step.call_count == 5
    # A key's bias has no effect, so Adam moves it by rounding alone.
    ours, theirs = (
        {name: own for name, own in model.state_dict().items() if "key.bias" not in name}
        for model in (resumed, whole)
    )
    torch.testing.assert_close(ours, theirs, atol=1e-3, rtol=0)
    assert not list((tmp_path / "old").rglob("fine-tuning*"))


def test_the_paper_preset_runs_from_the_publishers_files(folder, tmp_path):
    rows = [(1 + i % 2, "a film", ("it is bad", "it is very good")[i % 2]) for i in range(50)]
    for name in ("train", "test"):
        with open(tmp_path / f"{name}.csv", "w", newline="") as file:
            csv.writer(file, quoting=csv.QUOTE_ALL).writerows(rows)
    flags = ["--preset", "paper", "--model", folder / "base", "--data-folder", tmp_path]
    assert command(folder, tmp_path / "out", *flags) == 0
    assert len(list((tmp_path / "out").rglob("model-*"))) == 1


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["IG", "GEFA default", "GEFA ranking"])
def test_a_gpu_agrees_with_the_cpu(name):
    found = []
    for device in ("cpu", "cuda"):
        model, tokenizer = build(transformers.AutoModelForSequenceClassification, "bert")
        review = Review(model.to(device), tokenizer, TEXT)
        found.append(review.curve(scores_of(name, review)[0], "zero", 0))
    torch.testing.assert_close(*found)
