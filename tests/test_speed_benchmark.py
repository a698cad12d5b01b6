"""The speed benchmarks' measurements, against enumeration and closed forms."""

import re
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from benchmarks import gpu
from benchmarks.speed import works
from benchmarks.speed.__main__ import compare, main
from benchmarks.speed.peers import PEERS
from benchmarks.speed.race import GOALS, Rung, climb, reached
from captum_gefa import shapley_values
from tests.reference import exact_shapley, relative_error
from tests.simulated_gpu import simulated_gpus
from tests.text_models import classifier

PLAYERS = 12


class Network(nn.Module):
    """A saturating game that counts its queries."""

    def __init__(self):
        super().__init__()
        self.weights = torch.randn(PLAYERS, 8, generator=torch.Generator().manual_seed(0))
        self.rows = 0

    def forward(self, masks):
        self.rows += len(masks)
        return (masks.float() @ self.weights).tanh().sum(1)


def small_case(model):
    def ours(queries, seed):
        return shapley_values(model, PLAYERS, queries, seed=seed).values

    truths = exact_shapley(Network(), PLAYERS).expand(2, 1, -1)
    return works.Case(model, torch.ones(1, PLAYERS), ours, truths)


@given(st.floats(0.5, 20), st.floats(0.7, 2), st.sampled_from(GOALS))
def test_a_ladder_inverts_a_power_law(needed, power, goal):
    def run(budget):
        return Rung(budget, 3 * budget, goal * (needed / budget) ** power)

    found = reached(climb(run, 2, 2, 32), goal)
    assert (found.budget, found.seconds) == pytest.approx((needed, 3 * needed))


def test_past_a_ladder_error_falls_as_one_over_the_queries():
    assert reached([Rung(2, 5, 0.8)], 0.1) == Rung(16, 40, 0.1)


@pytest.mark.parametrize("peer", PEERS, ids=lambda peer: peer.name)
def test_a_peer_plays_the_game_within_its_budget(peer):
    case = small_case(model := Network())
    values = peer.explain(model, case.inputs, 2400, 0, 64)
    assert case.error(values) == pytest.approx(relative_error(values[0], case.truths[0, 0]), 1e-4)
    assert case.error(values) < 0.05
    assert model.rows <= 2400 * 1.05


def test_a_comparison_is_held_to_its_target_and_goes_on_from_its_runs(
    tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr("benchmarks.speed.race._TURNS", 2)
    monkeypatch.setattr("benchmarks.speed.race._PAUSE", 0)
    work = works.Work("small", [small_case(model := Network())], target=0)
    assert compare(work, tmp_path / "runs.json")
    asked, work.target = model.rows, 1e9
    assert not compare(work, tmp_path / "runs.json")
    assert model.rows == asked
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) == 4
    assert lines[:2] == lines[2:]


def test_the_command_names_what_it_can_run(tmp_path, capsys):
    with pytest.raises(SystemExit):
        main(["--data", str(tmp_path), "--only", "review"])
    assert "review is none of import, defaults, mlp" in capsys.readouterr().err


@pytest.mark.parametrize("family", ["patches49", "review", "passage"])
def test_the_peers_and_ours_play_the_same_live_game(family, shared, pretrained):
    pretrained("timm/mobilenetv3_small_100.lamb_in1k")
    case = works.live(shared / "games/large", family).cases[0]
    ends = case.forward(torch.tensor([[0.0], [1.0]]).expand(-1, case.n_players))
    values = case.ours(8, 0)
    assert values.shape == case.inputs.shape
    assert float(values.sum()) == pytest.approx(float(ends.diff()), abs=1e-4)


def test_a_texts_words_are_the_players():
    model, tokenizer = classifier()
    parts = {"model": model, "tokenizer": tokenizer, "words": ["the", "film,", "good!"]}
    game = SimpleNamespace(parts=parts, target=1, players=3)
    assert works.live_case(game, torch.zeros(2, 3)).ours(8, 0).shape == (1, 3)


def test_the_figures_of_a_card_on_the_cpu():
    line = gpu.compare(next(gpu.works(torch.device("cpu"))), n_samples=200)
    *rates, inside = re.fullmatch(
        r"\| MLP, 1,000 rows \| (.+) \| (.+) \| (.+) \| (\d+)% \|", line
    ).groups()
    assert all(int(rate.replace(",", "")) > 0 for rate in rates)
    assert 0 < int(inside) < 100


def test_every_architecture_answers_on_a_simulated_card():
    with simulated_gpus(), torch.no_grad():
        for work in gpu.works(torch.device("cuda")):
            first, second = (work.model(own[:1]) for own in (work.inputs, work.inputs * 0))
            assert first.device.type == "cuda"
            assert not first.equal(second), work.name
